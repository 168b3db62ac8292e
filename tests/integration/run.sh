#!/usr/bin/env bash
# Installs a real Panoramax server, starts it on loopback, runs the tests here and stops it.
# Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."

GEOVISIO=2.15.1
python=$PWD/.venv/bin/python
server=${GROUNDSIGHT_SERVICES_DIR:-$PWD/.services}/geovisio-$GEOVISIO

# Print the binary directory of a PostgreSQL that has PostGIS. Debian keeps them off the PATH.
find_postgres() {
    local config
    for config in "$(command -v pg_config || true)" /usr/lib/postgresql/*/bin/pg_config; do
        if [[ -x $config && -f $("$config" --sharedir)/extension/postgis.control ]]; then
            "$config" --bindir
            return
        fi
    done
    return 1
}

install_postgres() {
    if [[ $EUID != 0 ]] || ! command -v apt-get >/dev/null; then
        echo "Install PostgreSQL and PostGIS, with pg_config on the PATH, and run again." >&2
        return 1
    fi
    apt-get update -qq || true # one unreachable source should not stop the others
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        postgresql-postgis postgresql-postgis-scripts >/dev/null
}

# Its pinned versions clash with groundsight's, so it has an environment of its own.
install_geovisio() {
    "${UV:-uv}" venv --quiet --clear --python "$python" "$server"
    "${UV:-uv}" pip install --quiet --python "$server" "geovisio==$GEOVISIO"
    touch "$server/installed"
}

# PostgreSQL refuses to run as root.
postgres() {
    local as=()
    [[ $EUID != 0 ]] || as=(runuser -u nobody --)
    (cd / && ${as[@]+"${as[@]}"} "$postgres_bin/$1" "${@:2}")
}

free_port() {
    "$python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

stop() {
    local status=$?
    set +e
    [[ -z ${server_pid-} ]] || { kill "$server_pid" && wait "$server_pid"; } 2>/dev/null
    [[ ! -f $data/db/postmaster.pid ]] || postgres pg_ctl -D "$data/db" -s -w -m fast stop
    [[ $status == 0 ]] || tail -n 20 "$data"/*.log >&2
    rm -rf "$data"
    exit "$status"
}

[[ -f $server/installed ]] || install_geovisio
find_postgres >/dev/null || install_postgres
postgres_bin=$(find_postgres)

data=$(mktemp -d)
trap stop EXIT
trap 'exit 130' INT TERM HUP
mkdir "$data/pictures"
[[ $EUID != 0 ]] || chown nobody "$data"

db_port=$(free_port)
postgres initdb -D "$data/db" -U postgres -A trust -E UTF8 --no-locale --no-sync >/dev/null
postgres pg_ctl -D "$data/db" -l "$data/postgres.log" -s -w start \
    -o "-p $db_port -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync=off"

# Nothing else of the environment reaches it, so it calls no blurring or error service.
settings=(
    env -i
    "DB_URL=postgres://postgres@127.0.0.1:$db_port/postgres"
    "FS_URL=$data/pictures"
    API_PICTURES_LICENSE_SPDX_ID=CC-BY-SA-4.0
    API_PICTURES_LICENSE_URL=https://creativecommons.org/licenses/by-sa/4.0/
)
port=$(free_port)
"${settings[@]}" "$server/bin/panoramax_backend" db upgrade >"$data/migration.log" 2>&1
"${settings[@]}" "$server/bin/flask" --app geovisio run --host 127.0.0.1 --port "$port" \
    >"$data/panoramax.log" 2>&1 &
server_pid=$!

GROUNDSIGHT_TEST_PANORAMAX_URL=http://127.0.0.1:$port/api \
    GROUNDSIGHT_TEST_PANORAMAX_LOG=$data/panoramax.log \
    "$python" -m pytest tests/integration "$@"
