#!/bin/sh
# Unpack Slurm, with munge and the database for its accounting. Installed, they would start servers.
# Run as root on Debian; running it again changes nothing.
set -eu
rigs=$(cd "$(dirname "$0")/.." && pwd)/.rigs
[ ! -d "$rigs/slurm" ] || exit 0
draft=$rigs/slurm.draft
rm -rf "$draft"
mkdir -p "$draft/packages"
cd "$draft/packages"

apt-get -qq -o APT::Sandbox::User=root download \
    slurm-client slurm-wlm-basic-plugins slurm-wlm-mysql-plugin slurmctld slurmd slurmdbd munge mariadb-server-core \
    libaio1 libdbus-1-3 libhwloc15 libjson-c5 liblua5.1-0 libmariadb3 libmunge2 libnuma1 libreadline8 liburing2 libyaml-0-2
for package in *.deb; do
    dpkg -x "$package" ..
done
cd ..
# As installing would: /lib is /usr/lib, and the daemons have their usual names.
[ ! -d lib ] || cp -a lib usr
for daemon in slurmctld slurmd slurmstepd; do
    ln -s $daemon-wlm usr/sbin/$daemon
done
rm -rf packages lib
mv "$draft" "$rigs/slurm"
