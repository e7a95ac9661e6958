#!/bin/sh
# Like the official image's entrypoint, this takes an empty data folder for a first
# start. It reads POSTGRES_USER, POSTGRES_PASSWORD and POSTGRES_DB.
set -eu

initialize() {
  user=${POSTGRES_USER:-postgres}
  database=${POSTGRES_DB:-$user}
  method=trust
  set -- --username "$user" --auth trust --no-locale --encoding UTF8 --no-sync --no-instructions
  if [ -n "${POSTGRES_PASSWORD:-}" ]; then
    method=scram-sha-256
    printf '%s\n' "$POSTGRES_PASSWORD" | initdb "$@" --pwfile /dev/stdin
  else
    initdb "$@"
  fi
  echo "host all all all $method" >>"$PGDATA/pg_hba.conf"
  echo "listen_addresses = '*'" >>"$PGDATA/postgresql.conf"
  if [ "$database" != postgres ]; then
    echo "create database \"$database\"" | postgres --single -F postgres >/dev/null
  fi
}

case $1 in -*) set -- postgres "$@" ;; esac
if [ "$1" = postgres ] && [ ! -s "$PGDATA/PG_VERSION" ]; then initialize; fi
exec "$@"
