#!/bin/bash
# Usage: cluster.sh API_SERVER_FLAG...
# Runs in a guest, and makes it a Kubernetes cluster of one node from what is in /share/cluster.
set -eu
node_ip=10.200.0.1
start() { systemd-run --quiet --unit "$1" --property Restart=always -- "$@"; }

install /share/cluster/bin/* /usr/local/bin
modprobe --all overlay dummy bridge veth
ip link add node type dummy
ip address add $node_ip/32 dev node
ip link set node up

mkdir -p /etc/containerd /etc/cni/net.d /root/.kube
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/sandbox:1"
cni.bin_dir = "/usr/lib/cni"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.SystemdCgroup = true
END
cat >/etc/cni/net.d/00-pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods",
  "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.201.0.0/24",
  "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
cat >/root/.kube/config <<END
apiVersion: v1
kind: Config
clusters: [{name: guest, cluster: {server: "https://127.0.0.1:6443", insecure-skip-tls-verify: true}}]
users: [{name: admin, user: {token: test}}]
contexts: [{name: guest, context: {cluster: guest, user: admin}}]
current-context: guest
END
cat >/etc/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
resolvConf: ""
runtimeRequestTimeout: 10m
makeIPTablesUtilChains: false
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
END

systemctl restart containerd
for image in /share/cluster/*.tar; do ctr --namespace k8s.io images import "$image"; done

start etcd --data-dir /run/etcd --unsafe-no-fsync
start kube-apiserver "$@" --disable-admission-plugins=TaintNodesByCondition \
    --kubelet-preferred-address-types=InternalIP --enable-priority-and-fairness=false
until curl --silent --fail --insecure --header "Authorization: Bearer test" \
    https://127.0.0.1:6443/readyz; do sleep 3; done

login=--kubeconfig=/root/.kube/config
start kube-controller-manager $login --leader-elect=false --secure-port=0 \
    --controllers=deployment,replicaset,daemonset,serviceaccount,root-ca-cert-publisher
start kube-scheduler $login --leader-elect=false --secure-port=0
start kubelet $login --config=/etc/kubelet.yaml --node-ip=$node_ip
