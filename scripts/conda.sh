# shellcheck shell=bash
# Sourced by the other scripts: installs programs from conda-forge or Debian into
# a cache outside the checkout.
#
# Root's cache is under /var/cache, because the servers then run as "nobody",
# who cannot enter /root. It is never under /tmp, where another user could
# plant a program first. WALRILL_CACHE names another place.

if [ "$(id -u)" = 0 ]; then
	cache=${WALRILL_CACHE:-/var/cache/walrill}
else
	cache=${WALRILL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/walrill}
fi

# race_flags are for GOFLAGS. SQLite's translated C is left without the detector's
# checks: each connection has its own memory, and they make it several times as slow.
# shellcheck disable=SC2034
race_flags="-race -gcflags=github.com/ncruces/go-sqlite3-wasm/...=-race=false"

# enter_cache makes the cache, and locks it until the calling subshell ends.
enter_cache() {
	umask 022
	mkdir -p "$cache" || exit
	if [ ! -O "$cache" ] || [ -n "$(find "$cache/." -maxdepth 0 \( -perm -020 -o -perm -002 \))" ]; then
		echo "$cache must belong to you and be writable by nobody else; or set WALRILL_CACHE" >&2
		exit 1
	fi
	if command -v flock >/dev/null; then
		exec 9>"$cache/lock"
		flock 9
	fi
}

# unpack_deb NAME unpacks a Debian package into the cache, where installing it
# would start a service.
unpack_deb() (
	prefix=$cache/$1
	enter_cache
	[ ! -d "$prefix" ] || exit 0
	rm -rf "$prefix.new"
	mkdir "$prefix.new" && cd "$prefix.new" &&
		apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$1" &&
		dpkg-deb -x ./*.deb . && rm ./*.deb && mv "$prefix.new" "$prefix"
)

# conda_install NAME ARGS... prints the prefix that holds the packages in ARGS,
# installing them unless an earlier run did.
conda_install() (
	name=$1 prefix=$cache/$1
	shift
	enter_cache
	# The marker is written last, so an interrupted install is done again.
	if [ "$(cat "$prefix/.installed" 2>/dev/null)" != "$*" ]; then
		installer=$(type -P micromamba || type -P mamba || type -P conda) || exit
		echo "installing $name into $prefix" >&2
		rm -rf "$prefix"
		"$installer" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 || exit
		echo "$*" >"$prefix/.installed"
	fi
	echo "$prefix"
)

# find_java sets WALRILL_TEST_JAVA and WALRILL_TEST_MAVEN to the machine's JDK,
# of version 17 or later, and its Maven, or else installs both.
find_java() {
	local javac maven prefix authority
	[ -z "${WALRILL_TEST_JAVA-}" ] || return 0
	if javac=$(type -P javac) && maven=$(type -P mvn) && [[ $("$javac" -version 2>&1) =~ javac\ (1[7-9]|[2-9][0-9]) ]]; then
		javac=$(realpath "$javac")
		export WALRILL_TEST_JAVA=${javac%c} WALRILL_TEST_MAVEN=$maven
	else
		prefix=$(conda_install jdk openjdk=17 maven=3.9) || return
		export WALRILL_TEST_JAVA=$prefix/lib/jvm/bin/java WALRILL_TEST_MAVEN=$prefix/bin/mvn
		# This JDK has its own authorities, and lacks any that the machine has added, as for a proxy.
		for authority in /usr/local/share/ca-certificates/*.crt; do
			[ ! -f "$authority" ] || "$prefix/lib/jvm/bin/keytool" -importcert -cacerts -storepass changeit -noprompt \
				-alias "${authority##*/}" -file "$authority" >/dev/null 2>&1 || true # it has it from an earlier run
		done
	fi
}

# install_linters prints the prefix of the programs that check the files in deploy/.
install_linters() (
	prefix=$(conda_install linters docker-compose=5 python=3.13 pip) || exit
	enter_cache
	[ -x "$prefix/bin/kubernetes-validate" ] ||
		"$prefix/bin/pip" install --quiet --disable-pip-version-check --root-user-action=ignore kubernetes-validate==1.37.0 >&2 || exit
	echo "$prefix"
)

# install_server NAME prints the prefix of the version that the tests run on.
install_server() {
	case $1 in
	couchdb) conda_install couchdb couchdb=3 ;;
	postgres) conda_install postgres postgresql=18 ;;
	seaweedfs) conda_install seaweedfs seaweedfs=4.18 ;; # earlier ones let two writers create one name
	mysql) conda_install mysql mysql-server=9 mysql-client=9 ;;
	esac
}
