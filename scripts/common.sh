# What the scripts share. Sourcing it sets $root, and leaves the working directory alone.
root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)
export CARGO_TARGET_DIR=$root/target

fail() {
    printf 'error: %s\nhint: %s\n' "$1" "$2" >&2
    exit 2
}

warn() {
    printf 'warning: %s\nhint: %s\n' "$1" "$2" >&2
}

# install VENV REQUIREMENTS: runs pip unless this very list is installed already.
install() {
    local stamp=$1/.installed-$(basename "$2")
    cmp -s "$2" "$stamp" && return
    echo "Installing $(basename "$2") into $1" >&2
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check -r "$2" >&2
    cp "$2" "$stamp"
}
