#!/bin/sh
# Get promtool for the tests of the exports. Run as root on Debian; running it again changes nothing.
set -eu
rigs=$(cd "$(dirname "$0")/.." && pwd)/.rigs

# Unpacked, since installing the package would start a server.
if [ ! -x "$rigs/promtool" ]; then
    draft=$(mktemp -d)
    trap 'rm -rf "$draft"' EXIT
    cd "$draft"
    apt-get -qq -o APT::Sandbox::User=root download prometheus
    dpkg -x ./*.deb .
    install -D usr/bin/promtool "$rigs/promtool"
fi
