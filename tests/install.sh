# shellcheck shell=bash
# Installs what the tests need and is missing, and exports where it is. To be sourced from the root of the project.
# With install=compilers it stops after what the build itself needs.
PATH=$PATH:/usr/sbin

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
servers=$target/servers
left_out=()
skips=()

fail() {
    echo "tests/run: $*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# debian PROGRAM PACKAGE: installs the package unless the program is there.
debian() {
    command -v "$1" >/dev/null && return
    command -v apt-get >/dev/null || fail "$1 is missing: install your system's $2 package"
    ((EUID == 0)) || command -v sudo >/dev/null || fail "$1 is missing: as root, run 'apt-get install $2'"
    echo "tests/run: installing $2"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$2"
}

# conda VARIABLE PACKAGE VERSION PROGRAM TESTS: exports VARIABLE as the path of conda-forge's PROGRAM, which is
# installed under target/servers unless VARIABLE is already set. Without micromamba, TESTS are left out.
conda() {
    local variable=$1 package=$2 version=$3 program=$servers/$2/$4 tests=$5
    [[ -n ${!variable:-} ]] && return
    if [[ ! -x $program ]]; then
        if ! command -v micromamba >/dev/null; then
            [[ ${CI:-} == true ]] && fail "CI leaves nothing out, and $package $version needs micromamba on PATH"
            left_out+=("the tests named $tests*, which need $package $version")
            skips+=(--skip "$tests")
            return
        fi
        echo "tests/run: installing $package $version in $servers"
        micromamba create -y -q -p "$servers/$package" --override-channels -c conda-forge "$package=$version"
    fi
    export "$variable=$program"
}

# pypi REQUIREMENT...: exports SHARDBRIDGE_TEST_PYTHON as a Python with those packages, in a venv under
# target/servers, unless the variable is already set.
pypi() {
    local venv=$servers/python
    [[ -n ${SHARDBRIDGE_TEST_PYTHON:-} ]] && return
    if [[ ! -f $venv/installed || $(<"$venv/installed") != "$*" ]]; then
        # Debian's python3 comes without the part of venv that installs pip.
        python3 -c 'import ensurepip' 2>/dev/null || debian python3-venv python3-venv
        echo "tests/run: installing $* in $servers"
        python3 -m venv --clear "$venv"
        "$venv/bin/pip" install -q --disable-pip-version-check --no-compile "$@"
        echo "$*" >"$venv/installed"
    fi
    export SHARDBRIDGE_TEST_PYTHON=$venv/bin/python
}

# Debian's prometheus package would start a service. So it is unpacked, not installed.
unpack_prometheus() {
    local directory=$servers/promtool packages=(prometheus)
    PATH=$PATH:$directory/usr/bin
    command -v prometheus >/dev/null && command -v promtool >/dev/null && return
    command -v apt-get >/dev/null || fail "prometheus or promtool is missing: install your system's prometheus package"
    if ((EUID == 0)) || command -v sudo >/dev/null; then as_root apt-get update -qq; fi
    [[ -n $(apt-cache search --names-only '^promtool$') ]] && packages+=(promtool)
    echo "tests/run: unpacking ${packages[*]} in $servers"
    rm -rf "$directory"
    mkdir -p "$directory"
    (cd "$directory" && apt-get download -qq "${packages[@]}" && for file in ./*.deb; do dpkg-deb --extract "$file" .; done && rm ./*.deb)
}

# crate NAME VERSION VARIABLE: builds a server that has no package, unless VARIABLE names it.
# The lock file that rumqttd comes with names a crate that today's compiler refuses.
crate() {
    [[ -n ${!3:-} ]] && return
    if [[ ! -x $servers/$1/bin/$1 ]]; then
        echo "tests/run: building $1 $2 in $servers"
        CARGO_PROFILE_DEV_DEBUG=0 cargo install -q --debug --no-default-features \
            --version "$2" --root "$servers/$1" "$1"
    fi
    export "$3=$servers/$1/bin/$1"
}

debian make make
debian g++ g++
[[ ${install:-} == compilers ]] && return

debian mosquitto mosquitto
debian mosquitto_pub mosquitto-clients
debian openssl openssl
debian curl curl
debian nats-server nats-server
debian kcat kcat
compgen -G '/usr/lib/postgresql/*/bin/postgres' >/dev/null || debian postgres postgresql
debian pgbouncer pgbouncer
debian etcd etcd-server
debian chromium chromium
debian chromedriver chromium-driver
debian dpkg-shlibdeps dpkg-dev
debian groff groff-base
debian strace strace
debian systemd-analyze systemd
debian script bsdutils
pypi 'moto[server]==5.2.7' azure-servicebus==7.15.0 hdrhistogram==0.10.8 \
    standardwebhooks==1.0.0 cloudevents==1.12.0 flask==3.1.3 rotel==0.0.1a15
unpack_prometheus
conda SHARDBRIDGE_TEST_CONDA_MOSQUITTO mosquitto 2.0.20 sbin/mosquitto conda::
crate rumqttd 0.20.0 SHARDBRIDGE_TEST_RUMQTTD
debian /usr/lib/rabbitmq/bin/rabbitmq-server rabbitmq-server
conda SHARDBRIDGE_TEST_CONDA_RABBITMQ rabbitmq-server 4.2 lib/rabbitmq/sbin/rabbitmq-server conda::
