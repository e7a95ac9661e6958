# The project of docs/doctor.md: each of its services keeps data where it is easily lost.
services:
  db:
    image: localhost/postgres
    environment: {POSTGRES_PASSWORD: example}
    volumes: [db:/var/lib/postgresql]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1], interval: 500ms, retries: 120}
  web:
    image: localhost/sqlite
    command: [sh, -c, "mkdir -p /app/state; sqlite3 /app/state/users.db 'create table if not exists users (name)'; date >/uploads/photo; exec idle"]
    volumes: [uploads:/uploads]
    healthcheck: {test: [CMD, test, -s, /uploads/photo], interval: 500ms, retries: 120}
volumes: {db: {}, uploads: {}}
