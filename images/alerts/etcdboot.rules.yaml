# Prometheus alerts for etcdboot. docs/operate/monitoring.md explains them.
groups:
  - name: etcdboot
    rules:
      - alert: EtcdbootNoQuorum
        expr: etcdboot_quorum == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} sees no quorum in {{ $labels.etcd_cluster }}"
          next: etcdboot status

      - alert: EtcdbootDataDiffers
        # A member that is copied afresh by itself pages nobody.
        expr: etcdboot_hashes_differ == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} finds that the members of {{ $labels.etcd_cluster }} hold different data"
          next: etcdboot status

      - alert: EtcdbootWaitingTooLong
        # One series for all the phases, so that moving between them does not start the clock again.
        expr: sum without (phase) (etcdboot_phase{phase!~"voting|idle"}) == 1 or etcdboot_node_waiting == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not voted for ten minutes"
          next: etcdboot plan

      - alert: EtcdbootRefused
        expr: etcdboot_phase{phase="refused"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} needs an operator to go on in {{ $labels.etcd_cluster }}"
          next: etcdboot plan

      - alert: EtcdbootNeedsAttention
        expr: etcdboot_warnings + etcdboot_step_failing > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a lasting warning or failure in {{ $labels.etcd_cluster }}"
          next: etcdboot status

      - alert: EtcdbootSnapshotTooOld
        # A member that does not vote does not look at the store, and has an alert of its own.
        expr: |
          time() - (etcdboot_last_snapshot_timestamp_seconds > 0) > 3 * etcdboot_snapshot_interval_seconds
            and ignoring (phase) etcdboot_phase{phase="voting"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.etcd_cluster }} has missed two snapshots in a row"
          next: etcdboot snapshot save

      - alert: EtcdbootStreamLags
        expr: etcdboot_stream_lag_seconds > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "the latest changes of {{ $labels.etcd_cluster }} are not in the backup store"
          next: etcdboot status

      - alert: EtcdbootNoSnapshot
        expr: etcdboot_last_snapshot_timestamp_seconds == 0 and ignoring (phase) etcdboot_phase{phase="voting"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} knows of no snapshot of {{ $labels.etcd_cluster }}"
          next: etcdboot snapshot save

      - alert: EtcdbootDrillFailed
        # Every member tells of the same drill.
        expr: max without (instance, outcome) (etcdboot_drill_outcome{outcome="failed"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The last restore drill of {{ $labels.etcd_cluster }} failed"
          next: etcdboot snapshot drill

      - alert: EtcdbootNoDrillPassed
        # If none ever has, the time counts from when the member began to vote.
        expr: |
          max without (instance) (
            time() - (etcdboot_drill_passed_timestamp_seconds > 0 or etcdboot_phase_start_timestamp_seconds) > 3 * etcdboot_drill_interval_seconds
              and ignoring (phase) etcdboot_phase{phase="voting"} == 1
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "No restore drill of {{ $labels.etcd_cluster }} has passed for three intervals"
          next: etcdboot snapshot drill

      - alert: EtcdbootCertificateExpiring
        expr: etcdboot_certificate_expiry_timestamp_seconds{kind="leaf"} - time() < 14 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "A certificate of {{ $labels.instance }} has less than 14 days left"
          next: etcdboot pki renew

      - alert: EtcdbootCAExpiring
        expr: etcdboot_certificate_expiry_timestamp_seconds{kind="ca"} - time() < 90 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A CA of {{ $labels.etcd_cluster }} has less than 90 days left"
          next: rotate the CA, as docs/operate/certificates.md shows

      - alert: EtcdbootDiskNearlyFull
        # etcd preallocates its log 64 MB at a time.
        expr: etcdboot_disk_free_bytes < 0.15 * etcdboot_disk_size_bytes or etcdboot_disk_free_bytes < 200 * 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The data disk of {{ $labels.etcd_cluster }} on {{ $labels.instance }} is nearly full"
          next: etcdboot quarantine list
