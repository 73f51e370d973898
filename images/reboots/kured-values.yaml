# Values for kured's Helm chart. A node that kured has drained reboots once etcd can spare it.
configuration:
  # kured runs this with the host's files but the pod's network, so nsenter moves it to the host's. Nodes without etcdboot just reboot.
  # After a time-out kured restarts, uncordons the node, and tries again later.
  rebootCommand: >-
    nsenter --target 1 --net --uts sh -ec
    'PATH=$PATH:/opt/bin; if command -v etcdboot; then etcdboot maintenance begin --timeout 30m; fi; systemctl reboot'
