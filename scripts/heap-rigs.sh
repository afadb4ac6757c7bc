#!/bin/sh
# Install what the heap sampler's tests need. Run as root on Debian; running it again changes nothing.
set -eu
rigs=$(cd "$(dirname "$0")/.." && pwd)/.rigs

packages="binutils gcc libc6-arm64-cross libc6-dev libjemalloc2 libpython3.11-testsuite libtcmalloc-minimal4
    libucx0 musl-tools python3 qemu-user strace valgrind"
missing=
for package in $packages; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done
if [ -n "$missing" ]; then
    apt-get -o DPkg::Lock::Timeout=600 update -qq
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends $missing
fi

# The tests find each interpreter at .rigs/python/NAME/bin/python.
mkdir -p "$rigs/python"
from_conda() {
    name=$1
    shift
    [ -x "$rigs/python/$name/bin/python" ] ||
        micromamba create -q -y -p "$rigs/python/$name" -c conda-forge "$@"
}
for version in 3.9 3.10 3.11 3.12 3.13 3.14 3.15; do
    for built in "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*; do
        [ ! -x "$built/bin/python" ] || ln -sfn "$built" "$rigs/python/$version-pyenv"
    done
    from_conda "$version" "python=$version"
done
from_conda 3.14t "python=3.14.*=*_cp314t"

# Run under qemu-user, to test the library of the other architecture.
[ -x "$rigs/python-aarch64/bin/python" ] ||
    micromamba create -q -y -p "$rigs/python-aarch64" --platform linux-aarch64 -c conda-forge python=3.12
