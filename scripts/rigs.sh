#!/bin/sh
# Install the system programs that the heavier tests need. Run as root on Debian.
set -eu
cd "$(dirname "$0")/.."

apt() { DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 -qq "$@"; }

packages="busybox-static cpio gcc iproute2 kmod less libc6-dev openssh-server openssl python3 qemu-system-x86 systemd util-linux"
# Docker's own packages conflict with Debian's, so one that is already there is kept.
command -v dockerd >/dev/null || packages="$packages docker.io"
command -v node >/dev/null || packages="$packages nodejs"
apt update
# shellcheck disable=SC2086
apt install -y --no-install-recommends --no-upgrade $packages

# The guest's kernel is unpacked, and not installed.
if [ ! -d .rigs/kernel ]; then
    package=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2; exit }')
    draft=.rigs/kernel.draft
    rm -rf $draft
    mkdir -p $draft
    (cd $draft && apt -o APT::Sandbox::User=root download "$package" && dpkg -x ./*.deb . && rm ./*.deb)
    [ -d $draft/lib ] || ln -s usr/lib $draft/lib
    depmod -b $draft "${package#linux-image-}"
    mv $draft .rigs/kernel
fi

for script in scripts/*-rigs.sh; do
    sh "$script"
done
