#!/bin/sh
# Install what the tests of `tacho profile` need. Run as root on Debian; running it again changes nothing.
set -eu
rigs=$(cd "$(dirname "$0")/.." && pwd)/.rigs

missing=
for package in chromium fonts-dejavu-core iproute2; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done
if [ -n "$missing" ]; then
    apt-get -o DPkg::Lock::Timeout=600 update -qq
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends $missing
fi

# Debian 12's gdb cannot call a function on a CPU with AMX. The link keeps this one's Python off the tests' PATH.
[ -x "$rigs/gdb/bin/gdb" ] || micromamba create -q -y -p "$rigs/gdb" -c conda-forge 'gdb>=14'
mkdir -p "$rigs/debugger"
ln -sfn ../gdb/bin/gdb "$rigs/debugger/gdb"

# Go ships pprof as source. It is built once here, so that no test waits for the compiler.
if [ ! -x "$rigs/pprof" ]; then
    [ -x "$rigs/go/bin/go" ] || micromamba create -q -y -p "$rigs/go" -c conda-forge go-nocgo
    CGO_ENABLED=0 GOTOOLCHAIN=local GOPROXY=off "$rigs/go/bin/go" build -o "$rigs/pprof" cmd/pprof
fi

# From Python 3.14, memray gets into a process without a debugger.
if ! "$rigs/memray-3.14/bin/python" -c 'import memray' 2>/dev/null; then
    [ -x "$rigs/python/3.14/bin/python" ] || micromamba create -q -y -p "$rigs/python/3.14" -c conda-forge python=3.14
    "$rigs/python/3.14/bin/python" -m venv --clear "$rigs/memray-3.14"
    "$rigs/memray-3.14/bin/python" -m pip install -q memray
fi
