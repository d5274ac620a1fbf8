# shellcheck shell=bash
# Installs what conformance/run and .ci/run need. Both source this file.
#
# Each need_* function installs one tool set under the cache directory, unless it is already there, and sets
# the variables that name it. A set's directory is named after a digest of its inputs, so changing a pin or a
# Java source gives a fresh one. The machine supplies Rust, a JDK (17 or later), Maven, Python, Node and Go,
# and also micromamba, unless variables such as REDIS_SERVER name the programs that it would install.

conformance=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${LEASEHOLD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/leasehold}

redisson_releases=(3.17.7 3.52.0 4.8.0)

# The JVMs are short-lived and mostly idle, so they use the cheapest JIT compiler and garbage collector.
export JAVA_FLAGS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xmx512m"
export PYTHONDONTWRITEBYTECODE=1

die() {
    echo "conformance: $*" >&2
    exit 2
}

require() {
    local program
    for program; do
        command -v "$program" >/dev/null || die "$program is not on PATH: install it and try again"
    done
}

digest() {
    cat "$@" | sha256sum | cut -c1-12
}

# pinned FILE PATTERN: the first version number on the matching line or the next.
pinned() {
    grep -m1 -A1 -E "$2" "$conformance/$1" | grep -oE '[0-9]+\.[0-9]+\.[0-9]+' | sed -n 1p
}

# once DIRECTORY COMMAND...: runs the command to fill the directory, unless an earlier run has done so. The
# command gets the directory as its last argument.
once() {
    local directory=$1
    shift
    mkdir -p "$cache"
    (
        flock 9
        [[ -e $directory/.complete ]] && exit
        echo "installing $directory"
        rm -rf "$directory"
        "$@" "$directory"
        touch "$directory/.complete"
    ) 9>"$directory.lock" >&2
}

# from_conda VARIABLE PACKAGE VERSION [PROGRAM]: installs the package and exports the path of its program as
# VARIABLE, unless VARIABLE is already set.
from_conda() {
    local prefix=$cache/$2-$3
    if [[ -z ${!1:-} ]]; then
        [[ -e $prefix/.complete ]] || command -v micromamba >/dev/null ||
            die "set $1 to the path of $2 $3, or install micromamba to have it fetched"
        once "$prefix" micromamba create --quiet --yes --override-channels --channel conda-forge "$2=$3" --prefix
        export "$1=$prefix/bin/${4:-$2}"
    fi
}

need_servers() {
    from_conda REDIS_SERVER redis-server 8.8.0
    from_conda VALKEY_SERVER valkey-server 9.1.0
    export REDIS_CLI=${REDIS_CLI:-${REDIS_SERVER%redis-server}redis-cli}
}

# unpack_debian VARIABLE PACKAGE... DIRECTORY: unpacks rather than installs, which needs no root and starts no
# service. On a system without apt, it tells the user to set VARIABLE instead.
unpack_debian() (
    packages=("${@:2:$#-2}")
    command -v apt-get >/dev/null || die "set $1 to the path of ${packages[*]}"
    mkdir -p "${!#}"/apt/partial
    cd "${!#}" || exit
    apt=(apt-get -qq -o "Dir::State::Lists=$PWD/apt" -o "Dir::Cache=$PWD/apt" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    "${apt[@]}" download "${packages[@]}"
    for package in ./*.deb; do dpkg-deb --extract "$package" .; done
    rm -r apt ./*.deb
)

need_exporter() {
    [[ -n ${REDIS_EXPORTER:-} ]] || once "$cache/redis-exporter" unpack_debian REDIS_EXPORTER prometheus-redis-exporter
    export REDIS_EXPORTER=${REDIS_EXPORTER:-$cache/redis-exporter/usr/bin/prometheus-redis-exporter}
}

need_twemproxy() {
    [[ -n ${NUTCRACKER:-} ]] || once "$cache/twemproxy" install_twemproxy
    export NUTCRACKER=${NUTCRACKER:-$cache/twemproxy/nutcracker}
}

# twemproxy's program, nutcracker, needs libyaml, which the machine may lack. So libyaml is unpacked too, and
# a wrapper script puts it on the library path.
install_twemproxy() {
    unpack_debian NUTCRACKER nutcracker libyaml-0-2 "$1"
    printf '#!/bin/sh\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$(echo "$1"/usr/lib/*-linux-*)" "$1/usr/sbin/nutcracker" >"$1/nutcracker"
    chmod +x "$1/nutcracker"
}

# Sets `php` to a command that runs PHP with the lock libraries on its path. The libraries are older than this
# PHP, so its deprecation warnings are turned off.
need_php() {
    from_conda PHP php 8.5.9
    [[ -n ${PHP_LIBRARIES:-} ]] || once "$cache/php-libraries" unpack_debian PHP_LIBRARIES \
        php-{codesniffer,malkusch-lock,predis,psr-log,symfony-deprecation-contracts,symfony-lock}
    PHP_LIBRARIES=${PHP_LIBRARIES:-$cache/php-libraries/usr/share/php}
    # shellcheck disable=SC2034 # The callers use it.
    php=("$PHP" -d "include_path=$PHP_LIBRARIES" -d 'error_reporting=E_ALL&~E_DEPRECATED')
}

# A browser is too large to keep a private copy of, so only CI installs one.
need_chromium() {
    if [[ -z ${CHROMIUM:-} && -n ${CI:-} ]] && ! command -v chromium >/dev/null; then
        { apt-get update --quiet && apt-get install --quiet --yes --no-install-recommends chromium fonts-dejavu-core; } >&2
    fi
    CHROMIUM=${CHROMIUM:-$(command -v chromium)} || die "install chromium, or set CHROMIUM to the path of it or of Chrome"
    export CHROMIUM
}

install_python() {
    python3 -m venv "$1"
    local pip=("$1/bin/pip" --quiet --disable-pip-version-check)
    "${pip[@]}" install --requirement "$conformance/python/requirements.txt"
    # Only the source package has redis-py's own tests.
    "${pip[@]}" download --no-deps --no-binary redis --dest "$1" "redis==$(pinned python/requirements.txt ^redis=)"
    mkdir "$1/redis-py"
    tar --extract --file "$1"/redis-*.tar.gz --directory "$1/redis-py" --strip-components 1
    # Once the source package's copy of the library is gone, the tests import the installed one.
    rm -r "$1/redis-py/redis"
}

need_python() {
    require python3
    venv=$cache/python-$(digest "$conformance/python/requirements.txt")
    once "$venv" install_python
    export PYTHON=$venv/bin/python
}

# install_node PROJECT DIRECTORY
install_node() {
    mkdir "$2"
    cp "$1"/package{,-lock}.json "$2"
    npm ci --prefix "$2" --ignore-scripts --no-audit --no-fund --loglevel error
}

# link_node_modules PROJECT OTHER...: gives these directories the packages that the first one pins.
link_node_modules() {
    require node npm
    local packages project
    packages=$cache/node-$(digest "$1/package-lock.json")
    once "$packages" install_node "$1"
    for project; do ln -sfn "$packages/node_modules" "$project/node_modules"; done
}

need_node() {
    link_node_modules "$conformance"/{node,bugs/node}
}

resolve_jars() {
    mkdir "$3"
    MAVEN_OPTS="$JAVA_FLAGS ${MAVEN_OPTS:-}" mvn --quiet --batch-mode --file "$conformance/java/pom.xml" \
        "-P$1" "-Dredisson.version=$2" dependency:build-classpath "-Dmdep.outputFile=$3/classpath"
}

# need_jars PROFILE [REDISSON_RELEASE]: sets `jars` to the class path of that profile of the POM.
need_jars() {
    require java javac mvn
    local directory
    directory=$cache/jars-$1${2:+-$2}-$(digest "$conformance/java/pom.xml")
    # The jars themselves are in Maven's repository, which may have been cleared since.
    if [[ -e $directory/.complete && ! -e $(cut -d: -f1 "$directory/classpath") ]]; then
        rm "$directory/.complete"
    fi
    once "$directory" resolve_jars "$1" "${2:-}"
    jars=$(<"$directory/classpath")
}

# compile_java SOURCE... DIRECTORY
compile_java() {
    # The tests use deprecated calls because old releases have no others. The warnings `classfile` and `path`
    # are about the libraries' jars.
    javac -J-XX:TieredStopAtLevel=1 -proc:none -Werror -Xlint:all,-deprecation,-classfile,-path \
        -cp "$jars" -d "${!#}" "${@:1:$#-1}"
    cp "$conformance"/java/common/*.properties "${!#}"
}

# need_classes DIRECTORY...: compiles java/common and these directories against `jars`, and sets `classes` to
# the result.
need_classes() {
    local directory sources=()
    for directory in java/common "$@"; do sources+=("$conformance/$directory"/*.java); done
    classes=$cache/classes-${1##*/}-$(digest "$conformance"/java/{pom.xml,common/*.properties} "${sources[@]}" - <<<"$jars")
    once "$classes" compile_java "${sources[@]}"
}

# The Redisson program that the Rust tests in conformance/live drive, on the newest release and the oldest.
need_peer() {
    need_jars redisson "${redisson_releases[-1]}"
    need_classes java/peer
    export REDISSON_PEER_CLASSPATH=$classes:$jars
    need_jars redisson "${redisson_releases[0]}"
    export OLDEST_REDISSON_PEER_CLASSPATH=$classes:$jars
}

# What the tests in conformance/packages need. Their Maven has a repository of its own, since they install into it.
need_packages() {
    require go node npm strip
    need_python
    need_jars redisson "${redisson_releases[-1]}"
    export REDISSON_JARS=$jars MAVEN_DOWNLOADS=$cache/maven
}

need_gradle_and_java_8() {
    from_conda GRADLE gradle 9.3.1
    from_conda JAVA_8 openjdk 8.0.472 java
}

install_zig() {
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check --no-compile ziglang==0.15.2 cargo-zigbuild==0.24.1
}

need_zig() {
    zig_venv=$cache/zig-0.15.2-0.24.1
    once "$zig_venv" install_zig
}

# Sets up the environment for `packages/build --platform`. This Rust comes with the standard library's source
# and compiles that for each target, so it needs no download from rustup.
need_cross_compiler() {
    require micromamba
    local rust=$cache/cross-rust-1.95.0
    once "$rust" micromamba create --quiet --yes --override-channels --channel conda-forge rust{,-src}=1.95.0 --prefix
    need_zig
    export PATH=$rust/bin:$zig_venv/bin:$PATH CARGO_TARGET_DIR=$cache/cross-target
    export RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std,panic_abort,panic_unwind
    # Zig supplies musl, which would otherwise come with the standard library.
    export CARGO_TARGET_{X86_64,AARCH64}_UNKNOWN_LINUX_MUSL_RUSTFLAGS="-C link-self-contained=no"
}

# Windows's Python, Node and Java, with what the projects in conformance/packages import. Python is 3.11
# because Wine 8 crashes on a call that 3.12 makes.
install_windows_tools() {
    local libraries
    mapfile -t libraries < <(grep -E '^(pytest|pytest-asyncio|redis)==' "$conformance/python/requirements.txt")
    micromamba create --quiet --yes --override-channels --channel conda-forge --platform win-64 \
        python=3.11 nodejs=22 openjdk=17 --prefix "$1"
    "$PYTHON" -m pip install --quiet --disable-pip-version-check --no-compile --target "$1/Lib/site-packages" \
        colorama pip "${libraries[@]}"
}

# Rust's standard library takes its random numbers from a DLL that Wine 8 lacks, so one is made that forwards the call.
install_wine_prefix() {
    local zig=("$zig_venv/bin/python" -m ziglang)
    WINEPREFIX=$1 WINEDLLOVERRIDES=mscoree,mshtml= wine winecfg -v win10
    touch "$1/empty.c"
    "${zig[@]}" cc -target x86_64-windows-gnu -c "$1/empty.c" -o "$1/empty.obj"
    "${zig[@]}" lld-link "$1/empty.obj" -dll -noentry -export:ProcessPrng=advapi32.SystemFunction036 \
        "-out:$1/drive_c/windows/system32/bcryptprimitives.dll"
}

# QEMU for arm64, and Wine with Windows's tools. QEMU and Wine are too large for the cache directory, so they
# are installed on the machine.
need_emulators() {
    require micromamba
    if ! command -v wine >/dev/null || ! command -v qemu-aarch64 >/dev/null; then
        { apt-get update --quiet && apt-get install --quiet --yes --no-install-recommends qemu-user wine wine64; } >&2 ||
            die "install Wine and qemu-aarch64"
    fi
    need_python
    need_zig
    export WINEPREFIX=$cache/wine WINEDEBUG=-all WINDOWS_TOOLS=$cache/windows-${venv##*/}
    once "$WINEPREFIX" install_wine_prefix
    once "$WINDOWS_TOOLS" install_windows_tools
}

# The Java programs in java/standins, with which the benchmarks compare test servers such as jedis-mock.
need_stand_ins() {
    local junit=$conformance/../packages/junit/src/main/java sources=("$conformance"/java/standins/*.java)
    need_jars stand-ins
    classes=$cache/classes-stand-ins-$(digest "${sources[@]}" "$junit"/dev/leasehold/*.java - <<<"$jars")
    once "$classes" compile_java -sourcepath "$junit" "${sources[@]}"
    export STAND_INS_CLASSPATH=$classes:$jars
}

need_bench() {
    need_stand_ins
    need_servers
    need_python
    need_jars redisson "${redisson_releases[-1]}"
    need_classes java/bench
    require go
    export REDISSON_BENCH_CLASSPATH=$classes:$jars MINIREDIS=$cache/miniredis
    go -C "$conformance/go" build -o "$MINIREDIS" ./miniredis
    need_jars redisson "${redisson_releases[-2]}"
    export REDISSON_3_BENCH_CLASSPATH=$classes:$jars
    # Ten thousand connections take a descriptor at each end.
    ulimit -n 16384
}
