#!/bin/sh
# Install what the Kubernetes tests need. Run as root on Debian; running it again changes nothing.
set -eu
rigs=$(cd "$(dirname "$0")/.." && pwd)/.rigs
mkdir -p "$rigs"

# The tests are about this release, whose scheduler has the bugs that tacho steers around.
[ -x "$rigs/kubernetes/bin/coredns" ] ||
    micromamba create -q -y -p "$rigs/kubernetes" -c conda-forge \
        kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd cni-plugins coredns

# Debian 12's containerd ignores CDI, so Debian 13's is unpacked, with package lists of its own.
if [ ! -d "$rigs/containerd" ]; then
    draft=$rigs/containerd.draft
    rm -rf "$draft"
    mkdir -p "$draft/lists/partial" "$draft/cache" "$draft/none"
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$draft/sources"
    trixie() {
        apt-get -qq -o Dir::Etc::SourceList="$draft/sources" -o Dir::Etc::SourceParts="$draft/none" \
            -o Dir::State::Lists="$draft/lists" -o Dir::Cache="$draft/cache" \
            -o Acquire::Languages=none -o APT::Sandbox::User=root "$@"
    }
    trixie update
    (cd "$draft" && trixie download containerd/trixie && dpkg -x containerd_*.deb unpacked)
    mv "$draft/unpacked/usr" "$rigs/containerd"
    rm -r "$draft"
fi
