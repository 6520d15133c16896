# Sourced by quickstart.sh and tests/run, from the repository's root: installs what is missing, and says what.

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 3; }
have() { PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null; }

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif have sudo; then
        say "This needs root: sudo $*"
        sudo -E "$@"
    else
        die "This needs root, and there is no sudo: $*"
    fi
}

apt_install() {
    have apt-get || die "Install these, then run this again: $*"
    say "Installing with apt: $*"
    [ -n "${apt_updated:-}" ] || as_root apt-get update -qq
    apt_updated=1
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

# Each argument is PROGRAM or PROGRAM:PACKAGE.
need_programs() {
    local missing=() wanted
    for wanted in "$@"; do
        have "${wanted%%:*}" || missing+=("${wanted##*:}")
    done
    [ ${#missing[@]} = 0 ] || apt_install "${missing[@]}"
}

need_podman() {
    need_programs podman runc
    [ "$(id -u)" = 0 ] || need_programs newuidmap:uidmap fuse-overlayfs slirp4netns
}

# Installs this checkout, with any extras such as [dev], into .venv, and puts that first on the PATH.
need_imagekit() {
    local extras=${1:-} stamp
    stamp=.venv/installed-$( (pwd; cat pyproject.toml; echo "$extras") | sha256sum | cut -c1-16)
    if [ ! -f "$stamp" ]; then
        [ -f /etc/ssl/certs/ca-certificates.crt ] || ! have apt-get || apt_install ca-certificates
        python3 -c 'import ensurepip' 2>/dev/null || apt_install python3 python3-venv
        python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || die "imagekit needs Python 3.11 or newer."
        say "Installing imagekit$extras and its Python packages into .venv"
        python3 -m venv .venv
        .venv/bin/python -m pip install -qq --disable-pip-version-check --editable ".$extras"
        touch "$stamp"
    fi
    export PATH=$PWD/.venv/bin:$PATH
}
