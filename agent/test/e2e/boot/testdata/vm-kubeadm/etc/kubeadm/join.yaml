apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
controlPlane:
  certificateKey: "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
discovery:
  bootstrapToken: {apiServerEndpoint: "192.0.2.11:6443", token: abcdef.0123456789abcdef, unsafeSkipCAVerification: true}
nodeRegistration: {ignorePreflightErrors: [NumCPU]}
patches: {directory: /etc/kubeadm/patches}
timeouts: {controlPlaneComponentHealthCheck: 10m, kubernetesAPICall: 5m, etcdAPICall: 5m}
