# An ordinary Compose file: nothing in it is particular to Holdfast.
# The localhost/ images come from scripts/images; `make demo` loads them.
services:
  db:
    image: localhost/postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: shop
      POSTGRES_PASSWORD: ${DB_PASSWORD:-example}
    volumes:
      - orders:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -U, shop]
      interval: 500ms
      retries: 120

  app:
    build: app
    image: shop-app
    pull_policy: never
    restart: unless-stopped
    init: true
    ports:
      - 127.0.0.1:8080:8080
    volumes:
      - carts:/data
    depends_on:
      db:
        condition: service_healthy
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/cgi-bin/carts"]
      interval: 500ms
      retries: 10

volumes:
  orders:
  carts:
