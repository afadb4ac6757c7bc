#!/bin/sh
# Install an OpenSSH that is newer than Debian's, and locks out an address after failed logins.
set -eu
rigs=$(cd "$(dirname "$0")/.." && pwd)/.rigs

[ -x "$rigs/openssh/bin/sshd" ] || micromamba create -q -y -p "$rigs/openssh" -c conda-forge 'openssh>=9.8'
