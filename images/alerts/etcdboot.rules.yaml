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

      - alert: EtcdbootDatabaseNearQuota
        expr: etcdboot_database_size_bytes >= 0.8 * etcdboot_database_quota_bytes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The database of {{ $labels.etcd_cluster }} on {{ $labels.instance }} is near its quota"
          next: etcdboot status

      - alert: EtcdbootNoSpace
        # Writes fail already, so this does not wait.
        expr: max without (instance) (etcdboot_nospace_alarm) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.etcd_cluster }} has a NOSPACE alarm, and takes no writes"
          next: etcdboot status

      - alert: EtcdbootNoTolerance
        # The best view counts: one node that cannot reach another does not cost the cluster a voter.
        expr: max without (instance) (etcdboot_failures_tolerated and etcdboot_voters > 1) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One more failure loses the quorum of {{ $labels.etcd_cluster }}"
          next: etcdboot status

      - alert: EtcdbootMachineDead
        # The agents have waited for replaceAfter already.
        expr: max without (instance) (etcdboot_dead_machines) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A machine of {{ $labels.etcd_cluster }} seems dead"
          next: etcdboot status

      - alert: EtcdbootSlowDisk
        # This and the next have the limits of etcd's own alerts.
        expr: etcdboot_wal_fsync_p99_seconds > 0.5 or etcdboot_backend_commit_p99_seconds > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.etcd_cluster }} on {{ $labels.instance }} is slow"
          next: etcdboot status

      - alert: EtcdbootSlowPeer
        expr: etcdboot_peer_round_trip_p99_seconds > 0.15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has slow round trips to a peer in {{ $labels.etcd_cluster }}"
          next: etcdboot status

      - alert: EtcdbootSettingsDiffer
        # An hour lets a change reach every node.
        expr: max without (instance) (etcdboot_settings_differing) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Settings of {{ $labels.etcd_cluster }} differ between nodes"
          next: etcdboot status

      - alert: EtcdbootLockedOut
        expr: etcdboot_locked_out == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The authentication of {{ $labels.etcd_cluster }} locks out the agent on {{ $labels.instance }}"
          next: etcdboot auth setup

      - alert: EtcdbootQuarantineLarge
        expr: etcdboot_quarantine_bytes > etcdboot_disk_free_bytes or etcdboot_quarantine_bytes >= clamp_min(etcdboot_disk_size_bytes / 10, 2^30)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Old data of {{ $labels.etcd_cluster }} takes much of the volume on {{ $labels.instance }}"
          next: etcdboot quarantine list

      - alert: EtcdbootMaintenanceTooLong
        # A machine that stays down says nothing; EtcdbootMachineDead tells of that.
        expr: time() - etcdboot_maintenance_start_timestamp_seconds > 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been in maintenance for over an hour, and holds the lock of {{ $labels.etcd_cluster }}"
          next: etcdboot maintenance end
