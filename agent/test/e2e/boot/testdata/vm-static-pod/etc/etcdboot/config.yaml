version: 1
platform: none
pki: {caCert: /etc/etcdboot/pki/ca.crt, caKey: /etc/etcdboot/pki/ca.key}
clusters:
  - name: main
    members: [{name: a, address: 127.0.0.1}]
    volume: {serial: vol0123456789abcdef0, mountPoint: /mnt/etcd-main}
    etcd: {runtime: static-pod, version: 3.6.17}
