#!/usr/bin/env bash
# Runs a PostgreSQL server for a test or a benchmark: postgres.sh DIRECTORY PORT [-c SETTING=VALUE]...
# With PRIMARY_PORT set, an empty directory becomes a standby of that server.
set -euo pipefail
directory=$1 port=$2
shift 2
# Debian keeps the server's programs off the path.
PATH="$PATH:$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)"
command -v postgres >/dev/null || { echo "postgres is not installed" >&2; exit 127; }

as_owner=()
if [ "$(id -u)" = 0 ]; then
    # The server refuses to run as root.
    chown -R 65534 "$directory"
    as_owner=(setpriv --reuid 65534 --regid 65534 --clear-groups)
fi
cd "$directory"
if [ ! -d data ] && [ -n "${PRIMARY_PORT:-}" ]; then
    "${as_owner[@]}" pg_basebackup -d "postgres://sidewire@127.0.0.1:$PRIMARY_PORT" -D data -R -c fast --no-sync
elif [ ! -d data ]; then
    "${as_owner[@]}" initdb -D data -U sidewire -A trust -E UTF8 --no-locale --no-sync >/dev/null
fi
exec "${as_owner[@]}" postgres -D data -p "$port" -c listen_addresses=127.0.0.1 \
    -c unix_socket_directories= -c dynamic_shared_memory_type=mmap "$@"
