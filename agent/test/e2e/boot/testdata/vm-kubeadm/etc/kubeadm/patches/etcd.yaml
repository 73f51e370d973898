# A probe every second would take much of the emulator's time.
spec:
  containers:
    - name: etcd
      readinessProbe: {periodSeconds: 5}
      livenessProbe: {failureThreshold: 30}
