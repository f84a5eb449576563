#!/usr/bin/env bash
# Start a throw-away MariaDB with a row binlog and full row metadata, on
# 127.0.0.1 only.
#
#   start-mariadb.sh PREFIX DIR PORT [mariadbd options, e.g. --sync-binlog=1]
#
# With Debian's packages PREFIX is /usr. These two hold all that is needed, and
# unlike mariadb-server they install no system service:
#   apt-get install --no-install-recommends mariadb-server-core mariadb-client-core
#
# Prints the URL once the server is ready. DIR holds data/, server.log and
# server.pid; a second start reuses the data. Stop with
#   kill "$(cat DIR/server.pid)"
# As root the server runs as "nobody", who must be able to reach DIR.
set -euo pipefail

die() { echo "start-mariadb: $*" >&2; exit 1; }

[ $# -ge 3 ] || die "usage: PREFIX DIR PORT [mariadbd options]"
prefix=$(realpath -m "$1") dir=$(realpath -m "$2") port=$3
shift 3
[[ $port =~ ^[0-9]+$ ]] || die "not a port: $port"
server=$(PATH="$prefix/sbin:$prefix/bin" command -v mariadbd) || die "no mariadbd in $prefix/sbin or $prefix/bin"
if [ -f "$dir/data/mariadbd.pid" ] && kill -0 "$(cat "$dir/data/mariadbd.pid")" 2>/dev/null; then
	die "already running in $dir"
fi

mkdir -p "$dir/data" "$dir/tmp"
cd "$dir"
as=()
if [ "$(id -u)" = 0 ]; then
	as=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)
	chown nobody data tmp
	"${as[@]}" test -w "$dir/data" || die "user nobody cannot reach $dir"
fi

# --no-defaults must come first; it keeps /etc/mysql out. A starting server
# clears its tmpdir, so each has its own.
options=(--no-defaults --basedir="$prefix" --datadir="$dir/data" --tmpdir="$dir/tmp" --innodb-log-file-size=32M)

if [ ! -d data/mysql ]; then
	cat >init.sql <<-SQL
		FLUSH PRIVILEGES;
		ALTER USER root@localhost IDENTIFIED BY 'cdc';
		CREATE OR REPLACE USER root@'127.0.0.1' IDENTIFIED BY 'cdc';
		GRANT ALL ON *.* TO root@'127.0.0.1' WITH GRANT OPTION;
		CREATE DATABASE test CHARACTER SET utf8mb4;
	SQL
	chmod 644 init.sql
	"${as[@]}" "$prefix/bin/mariadb-install-db" "${options[@]}" --skip-test-db --skip-name-resolve \
		--extra-file="$dir/init.sql" >server.log 2>&1 || die "initialize failed: $(tail -n 30 server.log)"
	rm init.sql
fi

# An empty --socket means no Unix socket.
rm -f data/mariadbd.pid
"${as[@]}" setsid "$server" "${options[@]}" --port="$port" --bind-address=127.0.0.1 \
	--socket= --skip-name-resolve --pid-file="$dir/data/mariadbd.pid" \
	--server-id=1 --log-bin=binlog --binlog-format=ROW --binlog-row-image=FULL \
	--binlog-row-metadata=FULL --character-set-server=utf8mb4 \
	--default-time-zone=+00:00 --sync-binlog=0 --innodb-flush-log-at-trx-commit=2 \
	"$@" </dev/null >>server.log 2>&1 &
pid=$!
echo "$pid" >server.pid

# mariadbd writes its own pid file only after it has bound the port, so another
# server on the same port is never mistaken for it.
for _ in $(seq 600); do
	if ! kill -0 "$pid" 2>/dev/null; then
		rm server.pid
		die "server exited: $(tail -n 8 server.log)"
	fi
	if [ -s data/mariadbd.pid ] && MYSQL_PWD=cdc "$prefix/bin/mariadb" --no-defaults \
		-h 127.0.0.1 -P "$port" -u root --connect-timeout=2 -e 'DO 1' 2>/dev/null; then
		echo "mysql://root:cdc@127.0.0.1:$port/test"
		exit 0
	fi
	sleep 0.1
done
kill -KILL "$pid"
rm server.pid
die "not ready after 60 s: see $dir/server.log"
