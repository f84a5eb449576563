# shellcheck shell=bash
# What the start scripts of all but CouchDB share. Each is called as
#
#   start-NAME.sh PREFIX DIR PORT [the server's options]
#
# and prints the URL once the server is ready, on 127.0.0.1 only. DIR holds
# data/, server.log and server.pid; a second start reuses the data. As root the
# server runs as "nobody", who must be able to reach PREFIX and DIR: keep both
# out of /root.
set -euo pipefail

die() { echo "${0##*/}: $*" >&2; exit 1; }

[ $# -ge 3 ] || die "usage: PREFIX DIR PORT [the server's options]"
prefix=$(realpath -m "$1") dir=$(realpath -m "$2") port=$3
shift 3
[[ $port =~ ^[0-9]+$ ]] || die "not a port: $port"
patience=60 # seconds

# enter PROGRAM PIDFILE makes DIR and goes there. PIDFILE is the server's own,
# in data/. It sets "as" to what runs a command as the server's user.
enter() {
	[ -x "$1" ] || die "no ${1##*/} in $prefix"
	mkdir -p "$dir/data" "$dir/tmp"
	cd "$dir"
	if [ -f server.pid ] && [ -f "data/$2" ] && kill -0 "$(cat server.pid)" 2>/dev/null; then
		die "already running in $dir"
	fi
	as=()
	if [ "$(id -u)" = 0 ]; then
		as=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)
		chown nobody data tmp
		"${as[@]}" test -x "$1" -a -w "$dir/data" || die "user nobody cannot reach $prefix or $dir"
	fi
}

# initialize FILE COMMAND... runs a command that reads FILE, which holds
# standard input for that long.
initialize() {
	local file=$1
	shift
	cat >"$file"
	chmod 644 "$file"
	"${as[@]}" "$@" </dev/null >server.log 2>&1 || die "initializing failed: $(tail -n 30 server.log)"
	rm "$file"
}

# launch READY SIGNAL COMMAND... starts the server, and waits until the function
# READY succeeds. SIGNAL ends one that takes too long.
launch() {
	local ready=$1 signal=$2
	shift 2
	"${as[@]}" setsid "$@" </dev/null >>server.log 2>&1 &
	pid=$!
	echo "$pid" >server.pid
	for _ in $(seq $((patience * 10))); do
		if ! kill -0 "$pid" 2>/dev/null; then
			rm server.pid
			die "server exited: $(tail -n 8 server.log)"
		fi
		if "$ready"; then
			return
		fi
		sleep 0.1
	done
	kill "-$signal" "$pid"
	rm server.pid
	die "not ready after $patience s: see $dir/server.log"
}

# launch_mysql CLIENT PROGRAM OPTIONS... launches MySQL or MariaDB with a row
# binlog and full row metadata. --no-defaults must come first; it keeps /etc out.
# A starting server clears its tmpdir, so each has its own, and an empty
# --socket means no Unix socket.
launch_mysql() {
	client=$1
	rm -f data/mysqld.pid
	launch mysql_ready KILL "$2" --no-defaults --basedir="$prefix" --datadir="$dir/data" --tmpdir="$dir/tmp" \
		--port="$port" --bind-address=127.0.0.1 --socket= --skip-name-resolve --pid-file="$dir/data/mysqld.pid" \
		--server-id=1 --log-bin=binlog --loose-binlog-format=ROW --binlog-row-image=FULL --binlog-row-metadata=FULL \
		--default-time-zone=+00:00 --sync-binlog=0 --innodb-flush-log-at-trx-commit=2 "${@:3}"
	echo "mysql://root:cdc@127.0.0.1:$port/test"
}

# The server writes its own pid file only after it has bound the port, so
# another on the same port is never mistaken for it.
mysql_ready() {
	[ -s data/mysqld.pid ] &&
		MYSQL_PWD=cdc "$client" --no-defaults -h 127.0.0.1 -P "$port" -u root --connect-timeout=2 -e 'DO 1' 2>/dev/null
}
