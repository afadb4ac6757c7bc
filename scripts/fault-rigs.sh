#!/bin/sh
# Get libfaketime, with which a test sets the clock of tacho alone. Run as root on Debian; running it again
# changes nothing.
set -eu
rigs=$(cd "$(dirname "$0")/.." && pwd)/.rigs

if [ ! -f "$rigs/libfaketime.so" ]; then
    draft=$(mktemp -d)
    trap 'rm -rf "$draft"' EXIT
    cd "$draft"
    apt-get -qq -o APT::Sandbox::User=root download libfaketime
    dpkg -x ./*.deb .
    install -D usr/lib/*/faketime/libfaketimeMT.so.1 "$rigs/libfaketime.so"
fi
