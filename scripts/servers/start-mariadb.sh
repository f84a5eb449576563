#!/usr/bin/env bash
# Start a throw-away MariaDB; launch.sh says how. Stop it with
#   kill "$(cat DIR/server.pid)"
#
# With Debian's packages PREFIX is /usr. These two hold all that is needed, and
# unlike mariadb-server they install no system service:
#   apt-get install --no-install-recommends mariadb-server-core mariadb-client-core
# shellcheck source=scripts/servers/launch.sh
. "$(dirname "$0")/launch.sh"

server=$prefix/sbin/mariadbd
[ -x "$server" ] || server=$prefix/bin/mariadbd
enter "$server" mysqld.pid

if [ ! -d data/mysql ]; then
	initialize init.sql "$prefix/bin/mariadb-install-db" --no-defaults --basedir="$prefix" --datadir="$dir/data" \
		--tmpdir="$dir/tmp" --innodb-log-file-size=32M --skip-test-db --skip-name-resolve --extra-file="$dir/init.sql" <<-SQL
		FLUSH PRIVILEGES;
		ALTER USER root@localhost IDENTIFIED BY 'cdc';
		CREATE OR REPLACE USER root@'127.0.0.1' IDENTIFIED BY 'cdc';
		GRANT ALL ON *.* TO root@'127.0.0.1' WITH GRANT OPTION;
		CREATE DATABASE test CHARACTER SET utf8mb4;
	SQL
fi

launch_mysql "$prefix/bin/mariadb" "$server" --innodb-log-file-size=32M --character-set-server=utf8mb4 "$@"
