# Every key, each with a value that is not its default.
version: 1
platform: aws
tinkerbell:
  metadataURL: http://10.0.0.2:7080/
  caCert: /etc/etcdboot/tinkerbell-ca.crt
metrics:
  listen: 127.0.0.1:9377
fleetLock:
  listen: 127.0.0.1:9373
aws:
  region: eu-west-1
  interfaceTags: {etcdboot:cluster: prod}
  hostsFile: true
  route53ZoneID: Z0123456789
  terminationHook: leave
  signal:
    cloudFormation: true
    stack: prod
    resource: Etcd0
    lifecycleHook: launch
    deadline: 20m
kubernetes:
  kubeconfig: /etc/kubernetes/admin.conf
  nodeName: cp-0
  labels: {example.com/tier: control}
  annotations: {example.com/note: two words}
  taints: ["node-role.kubernetes.io/control-plane:NoSchedule"]
pki:
  caCert: /etc/etcdboot/pki/ca.crt
  caKey: ssm:///prod/ca.key
  peerCACert: s3://bucket/peer-ca.crt
  peerCAKey: /etc/etcdboot/pki/peer-ca.key
  dir: /etc/kubernetes/pki/etcd
  validity: 90d
  extraSANs: [etcd.example.com, "*.etcd.example.com", 10.0.0.10]
  clients:
    - name: kube-apiserver
      organization: system:masters
      cert: /etc/kubernetes/pki/api.crt
      key: /etc/kubernetes/pki/api.key
clusters:
  - name: main
    members:
      - {name: a, address: 10.0.0.11}
      - {name: b, address: fd00::12}
      - name: c
        address: etcd-c.example.com
    ports:
      client: 4001
      peer: 2390
      agent: 2388
      metrics: 2391
    volume:
      device: /dev/xvdv
      mountPoint: /mnt/etcd-main
      filesystem: xfs
      mountOptions: [noatime, discard]
    dataDir: /mnt/etcd-main/var/etcd
    etcd:
      runtime: systemd
      version: 3.6.17
      binary: /usr/local/bin/etcd
      flags:
        quota-backend-bytes: 8589934592
    backup:
      store: s3://bucket/prefix
      every: 1h
      keep: {last: 1, hourly: 2, daily: 3, weekly: 0}
      endpoint: https://s3.example.com
      region: us-east-2
      pathStyle: true
      ageRecipients: [age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p]
      ageIdentity: /etc/etcdboot/age.key
    recovery: auto
    replaceAfter: 45s
  - name: events
    discovery: {namePrefix: etcd-events-, domain: internal.example.com}
    volume:
      tags: {k8s.io/etcd/events: ""}
      memberTag: k8s.io/etcd/events
      mountPoint: /mnt/master-{volume-id}
    pki:
      caCert: /pki/ca.crt
      server: {cert: /pki/server.crt, key: /pki/server.key}
      peer: {cert: /pki/peer.crt, key: /pki/peer.key}
      client: {cert: /pki/client.crt, key: /pki/client.key}
    etcd:
      runtime: static-pod
      image: registry.k8s.io/etcd
      manifest: /etc/kubernetes/manifests/events.yaml
    membership: external
