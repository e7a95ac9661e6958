# Sourced by the scripts beside it.
set -euo pipefail

scripts=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
checkout=$(dirname "$scripts")
# Debian keeps dockerd and ip out of an ordinary user's PATH.
PATH=$PATH:/usr/sbin:/sbin

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# usage prints the comment at the top of the running script.
usage() {
  sed -n '2,/^[^#]/s/^# \?//p' "$0" >&2
  exit 2
}

# await SECONDS COMMAND...: succeeds once the command does, or fails when time is up.
await() {
  local deadline=$((${EPOCHREALTIME/[.,]/} + $1 * 1000000))
  shift
  until "$@"; do
    ((${EPOCHREALTIME/[.,]/} < deadline)) || return 1
    sleep 0.03
  done
}

# postgres_bin prints the folder of the newest installed PostgreSQL server.
postgres_bin() {
  local server
  server=$(compgen -G '/usr/lib/postgresql/*/bin/postgres' | sort -V | tail -1) || return
  dirname "$server"
}
