# A probe every second would take much of the emulator's time.
spec:
  containers:
    - name: kube-apiserver
      readinessProbe: {periodSeconds: 5}
      livenessProbe: {failureThreshold: 30}
