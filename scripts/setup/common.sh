# Sourced by the scripts in scripts/. Environments are kept outside the checkout and shared between clones.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
envs=${MCGLM_ENV_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/mcglm/env}

say() { echo "mcglm: $*" >&2; }

# once DIR KEY COMMAND...: makes DIR afresh with COMMAND, unless it was last made whole for the same KEY.
once() {
    local dir=$1 key
    key=$(sha256sum <<<"$2")
    shift 2
    mkdir -p "$(dirname "$dir")"
    (
        flock 9
        [[ -f $dir/.ready && $(<"$dir/.ready") == "$key" ]] && exit 0
        rm -rf "$dir"
        "$@" >&2
        echo "$key" >"$dir/.ready"
    ) 9>"$dir.lock"
}

# pip_install PYTHON ARGS...: pip's own messages are shown only if it fails.
pip_install() {
    local log
    log=$("$1" -m pip install -q "${@:2}" 2>&1) || { echo "$log" >&2; return 1; }
}

make_venv() {
    if ! python3 -c 'import ensurepip' 2>/dev/null; then
        say "installing python3-venv with apt"
        local sudo=(); ((EUID == 0)) || sudo=(sudo)
        "${sudo[@]}" apt-get update -qq
        "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq python3-venv ca-certificates
    fi
    python3 -m venv "$@"
}

_make_installer() { make_venv "$envs/installer"; pip_install "$envs/installer/bin/python" py-rattler; }

# conda_env DIR SPEC...: a conda-forge environment, with no conda or mamba needed.
conda_env() {
    once "$envs/installer" py-rattler _make_installer
    "$envs/installer/bin/python" "$root/scripts/setup/conda_env.py" "$envs/packages" "$@"
}

# What the package and its checks need from pip, one a line.
requirements() {
    sed -n '/install_requires=\[/,/\]/s/^ *"\(.*\)",$/\1/p' "$root/setup.py"
    grep -v '^#' "$root/scripts/setup/tools.txt"
}

# Runs a command so that its ROS traffic stays on this machine and apart from any other ROS system on it.
on_loopback() {
    export ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST ROS_DOMAIN_ID=$((RANDOM % 50 + 50))
    unset ROS_STATIC_PEERS ROS_DISCOVERY_SERVER
    if [[ ${ROS_DISTRO:-} == humble ]]; then export ROS_LOCALHOST_ONLY=1; fi
    if unshare -n ip link set lo up 2>/dev/null; then
        exec unshare -n sh -c 'ip link set lo up && exec "$@"' sh "$@"
    fi
    exec "$@"
}
