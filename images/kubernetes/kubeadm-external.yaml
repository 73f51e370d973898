# /etc/etcdboot/config.yaml for a control plane whose etcd members and manifest kubeadm or Cluster API keeps.
# Set etcd.local.dataDir to /mnt/etcd-main/data in kubeadm's ClusterConfiguration.
version: 1
platform: cloud-init # none, on a machine without cloud-init
kubernetes:
  kubeconfig: /etc/kubernetes/admin.conf
pki:
  caCert: /etc/kubernetes/pki/etcd/ca.crt
  caKey: /etc/kubernetes/pki/etcd/ca.key
clusters:
  - name: main
    membership: external
    volume: {device: /dev/xvdv, mountPoint: /mnt/etcd-main}
    backup: {store: "file:///var/backups/etcd"}
