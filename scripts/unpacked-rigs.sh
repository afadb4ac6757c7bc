#!/bin/sh
# Take single files from packages without installing them, since Prometheus's would start a server.
# Run as root on Debian; running it again changes nothing.
set -eu
rigs=$(cd "$(dirname "$0")/.." && pwd)/.rigs
draft=$(mktemp -d)
trap 'rm -rf "$draft"' EXIT
cd "$draft"

take() {
    package=$1 file=$2 name=$3
    [ ! -e "$rigs/$name" ] || return 0
    apt-get -qq -o APT::Sandbox::User=root download "$package"
    dpkg -x "$package"_*.deb .
    # shellcheck disable=SC2086
    install -D $file "$rigs/$name"
}

take prometheus usr/bin/promtool promtool
take libfaketime 'usr/lib/*/faketime/libfaketimeMT.so.1' libfaketime.so
