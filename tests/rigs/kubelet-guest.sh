# What the kubelet rig's guest runs. RIGS and the rig's addresses are set above it.
set -eux
grep -q cgroup_no_v1=all /proc/cmdline # never on the host

modprobe -d "$RIGS/kernel" -a virtio_net bridge veth
hostname "$NODE"
ip link set lo up
ip address add "$GUEST/24" dev eth0
ip link set eth0 up
ip route add default via "$HOST"
: >/etc/resolv.conf
ln -s /proc/self/fd /dev/fd
mkdir /dev/pts
mount -t devpts pts /dev/pts
mount --make-rshared /
for folder in /var/lib/containerd /var/lib/kubelet /var/log; do
    mkdir -p $folder
    mount -t tmpfs state $folder
done

# The fake NVIDIA driver's device nodes, and its CDI specification.
for device in ctl 0 1; do mknod -m 666 /dev/nvidia$device c 1 3; done
mkdir -p /run/cdi /etc/cdi /etc/cni/net.d
cp /mnt/nvidia.yaml /etc/cdi

cat >/etc/cni/net.d/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "subnet": "$PODS"}}]}
END

cat >/run/containerd.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE"
enable_cdi = true
disable_apparmor = true
cni.bin_dir = "$RIGS/kubernetes/lib/cni"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.nvidia.runtime_type = "io.containerd.runc.v2"
END

cat >/run/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [$DNS]
clusterDomain: cluster.local
evictionHard: {memory.available: 50Mi}
failSwapOn: false
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
featureGates: {DRAConsumableCapacity: true}
END

PATH=$RIGS/containerd/bin:$PATH
containerd --config /run/containerd.toml >/mnt/containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.5; done
ctr --namespace k8s.io images import /mnt/images.tar

busybox nc -ll -p "$SHELL_PORT" -e /bin/bash &

# A test restarts kubelet by killing it.
while :; do
    "$RIGS/kubernetes/bin/kubelet" --config /run/kubelet.yaml --kubeconfig /mnt/kubeconfig --node-ip "$GUEST" \
        --housekeeping-interval 60s >>/mnt/kubelet.log 2>&1 &
    echo $! >/run/kubelet.pid
    wait $! || true
done
