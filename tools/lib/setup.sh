# shellcheck shell=sh
# What the scripts in tools/ and .ci/ share. Each sets `root` to the checkout, then sources this.
# Nothing that is already there is installed again, so a second run needs no network and no sudo.

venv="${root:?}/.venv"

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        die "this takes root, and there is no sudo. As root, run: $*"
    fi
}

has_package() {
    dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed
}

# Usage: need_packages DEBIAN_PACKAGE...
need_packages() {
    if ! command -v dpkg-query >/dev/null; then
        say "not a Debian system, so taking these to be installed: $*"
        return
    fi
    for package; do
        shift
        has_package "$package" || set -- "$@" "$package"
    done
    [ $# -gt 0 ] || return 0
    say "installing $*"
    as_root apt-get update -qq >&2
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -o DPkg::Lock::Timeout=120 --no-install-recommends "$@" >/dev/null
}

# Usage: need_python NAME...   Installs tools/lib/requirements-NAME.txt into .venv.
need_python() {
    # An environment records its own path, so one that has moved, or was half made, is made again.
    if [ "$(cat "$venv/made-for" 2>/dev/null)" != "$root" ]; then
        say "making $venv"
        # The system's interpreter is the one that python3-venv equips.
        PATH="/usr/bin:$PATH" python3 -m venv --clear "$venv"
        printf '%s\n' "$root" >"$venv/made-for"
    fi
    for name; do
        wanted="$root/tools/lib/requirements-$name.txt"
        cmp -s "$wanted" "$venv/requirements-$name.txt" && continue
        say "installing Python packages: $name"
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$wanted" >&2
        cp "$wanted" "$venv/"
    done
}

# Usage: need_java NAME...   Call it after need_python.
# Puts the jars that tools/lib/java-NAME.txt lists as GROUP:ARTIFACT:VERSION, and those that they
# need, in .venv/java/NAME. Each name has a folder of its own, as clients disagree on libraries.
need_java() {
    command -v javac >/dev/null || need_packages default-jdk-headless
    command -v mvn >/dev/null || need_packages maven
    for name; do
        wanted="$root/tools/lib/java-$name.txt"
        jars="$venv/java/$name"
        cmp -s "$wanted" "$jars/made-from" && continue
        say "installing Java packages: $name"
        rm -rf "$jars"
        mkdir -p "$jars"
        {
            echo "<project><modelVersion>4.0.0</modelVersion><groupId>kvgate</groupId>"
            echo "<artifactId>$name</artifactId><version>0</version><dependencies>"
            while IFS=: read -r group artifact version; do
                echo "<dependency><groupId>$group</groupId><artifactId>$artifact</artifactId>"
                echo "<version>$version</version></dependency>"
            done <"$wanted"
            echo "</dependencies></project>"
        } >"$jars/pom.xml"
        mvn --batch-mode --quiet --file "$jars/pom.xml" -DoutputDirectory="$jars" \
            org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies >&2
        cp "$wanted" "$jars/made-from"
    done
}

need_compiler() {
    need_packages gcc binutils pkg-config libc6-dev python3-venv libh2o-evloop-dev \
        libluajit-5.1-dev liblua5.4-dev libyaml-dev libjansson-dev libssl-dev libcrypt-dev \
        zlib1g-dev libicu-dev libxxhash-dev libboost-context-dev libmimalloc-dev \
        libhiredis-dev libpq-dev libzstd-dev libcurl4-openssl-dev libjs-chart.js
    need_python build
}

# Installs Redis and PostgreSQL as programs alone: no server is started, and no cluster made. Call it
# after need_python.
need_databases() {
    # redis-server's package is a service, and a link to a program that is in this one.
    need_packages redis-tools
    if ! command -v redis-server >/dev/null; then
        mkdir -p "$venv/redis"
        ln -sf "$(command -v redis-check-rdb)" "$venv/redis/redis-server"
        PATH="$venv/redis:$PATH"
    fi

    set -- /usr/lib/postgresql/*/bin/initdb
    [ ! -x "$1" ] || return 0
    need_packages postgresql-common
    # Only for the length of this installation, so that the user's later ones are as usual.
    no_cluster=/etc/postgresql-common/createcluster.d/kvgate.conf
    as_root mkdir -p "${no_cluster%/*}"
    (
        trap 'as_root rm -f "$no_cluster"' EXIT
        trap 'exit 1' INT TERM
        echo 'create_main_cluster = false' | as_root tee "$no_cluster" >/dev/null
        need_packages postgresql
    )
}

# Usage: need_peer DEBIAN_PACKAGE [PROGRAM]   Call it after need_python.
# The package brings a system service with it. So that no server is ever started, it is
# only unpacked, and just the libraries that it needs are installed.
need_peer() {
    unpacked="$venv/$1"
    PATH="$PATH:$unpacked/usr/bin:$unpacked/usr/sbin"
    command -v "${2-$1}" >/dev/null && return
    say "unpacking $1"
    as_root apt-get update -qq >&2
    # shellcheck disable=SC2046 # A package's name is one word.
    need_packages $(apt-cache depends --important "$1" |
        awk '$1 ~ /Depends:/ && $2 ~ /^(lib|zlib)/ && $2 !~ /^libjs/ { print $2 }')
    mkdir -p "$unpacked"
    (cd "$unpacked" && apt-get download -qq "$1" && dpkg-deb --extract "$1"_*.deb .)
}

zig() {
    (cd "$root" && "$venv/bin/python" -m ziglang "$@")
}

# Usage: show_help "$@"   Prints the script's opening comment, and exits, if it was asked to.
show_help() {
    case "${1-}" in
    -h | --help)
        sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
        exit 0
        ;;
    esac
}
