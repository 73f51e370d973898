# Three etcd members in the namespace "etcd". Create the CA first:
#
#   etcdboot pki init --dir pki
#   kubectl create namespace etcd
#   kubectl -n etcd create secret generic etcd-ca --from-file=pki/ca.crt --from-file=pki/ca.key
apiVersion: v1
kind: ConfigMap
metadata:
  name: etcd
  namespace: etcd
data:
  config.yaml: |
    version: 1
    platform: none
    metrics: {listen: ":2377"}
    pki:
      caCert: /etc/etcd-ca/ca.crt
      caKey: /etc/etcd-ca/ca.key
      extraSANs: [etcd.etcd.svc, etcd.etcd.svc.cluster.local]
    clusters:
      - name: main
        members:
          - {name: etcd-0, address: etcd-0.etcd.etcd.svc.cluster.local}
          - {name: etcd-1, address: etcd-1.etcd.etcd.svc.cluster.local}
          - {name: etcd-2, address: etcd-2.etcd.etcd.svc.cluster.local}
        dataDir: /var/lib/etcd/data
        etcd: {runtime: process}
---
apiVersion: v1
kind: Service
metadata:
  name: etcd
  namespace: etcd
spec:
  clusterIP: None
  # Members must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: etcd}
  ports:
    - {name: agent, port: 2378}
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: etcd
  namespace: etcd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: etcd}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: etcd
  namespace: etcd
spec:
  serviceName: etcd
  replicas: 3
  # Founding needs every member's word, so none may wait for another to be ready.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: etcd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: etcd}
    spec:
      automountServiceAccountToken: false
      # A Service called etcd would otherwise inject ETCD_* variables, which etcd reads as flags.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 2379
        runAsGroup: 2379
        fsGroup: 2379
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: etcd}
      containers:
        - name: etcd
          image: registry.example/etcdboot:VERSION
          args: [run]
          ports:
            - {name: metrics, containerPort: 2377}
            - {name: agent, containerPort: 2378}
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
            - {name: config, mountPath: /etc/etcdboot, readOnly: true}
            - {name: ca, mountPath: /etc/etcd-ca, readOnly: true}
            - {name: state, mountPath: /var/lib/etcdboot}
            - {name: run, mountPath: /run}
            - {name: log, mountPath: /var/log/etcdboot}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: etcd}}
        - {name: ca, secret: {secretName: etcd-ca, defaultMode: 0440}}
        - {name: state, emptyDir: {}}
        # In memory, so that a reboot of the node ends a maintenance.
        - {name: run, emptyDir: {medium: Memory}}
        - {name: log, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
