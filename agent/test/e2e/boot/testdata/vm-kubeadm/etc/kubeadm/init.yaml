# There is no image of either addon. Without leader election, a restart of etcd restarts nothing else.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: abcdef.0123456789abcdef}]
certificateKey: "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
nodeRegistration: {ignorePreflightErrors: [NumCPU]}
patches: {directory: /etc/kubeadm/patches}
skipPhases: [addon]
timeouts: {controlPlaneComponentHealthCheck: 10m, kubernetesAPICall: 5m}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.33.4
controlPlaneEndpoint: 192.0.2.11:6443
encryptionAlgorithm: ECDSA-P256
etcd:
  local:
    dataDir: /mnt/etcd-main/data
    extraArgs:
      - {name: heartbeat-interval, value: "500"}
      - {name: election-timeout, value: "5000"}
controllerManager:
  extraArgs:
    - {name: leader-elect, value: "false"}
    - {name: node-monitor-grace-period, value: 10m}
scheduler:
  extraArgs:
    - {name: leader-elect, value: "false"}
