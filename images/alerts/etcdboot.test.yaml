# Run with: promtool test rules etcdboot.test.yaml
rule_files: [etcdboot.rules.yaml]
evaluation_interval: 1m
tests:
  - name: an election is no outage
    interval: 1m
    input_series:
      - series: 'etcdboot_quorum{instance="a",etcd_cluster="main"}'
        values: 1 0 1 0x9
    alert_rule_test:
      - alertname: EtcdbootNoQuorum
        eval_time: 2m
        exp_alerts: []
      - alertname: EtcdbootNoQuorum
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: a, etcd_cluster: main, severity: critical}
            exp_annotations: {summary: a sees no quorum in main, next: etcdboot status}

  - name: a difference that is mended pages nobody, and one that lasts does
    interval: 1m
    input_series:
      - series: 'etcdboot_hashes_differ{instance="a",etcd_cluster="main"}'
        values: 0 1x3 0x5 1x15
    alert_rule_test:
      - alertname: EtcdbootDataDiffers
        eval_time: 12m
        exp_alerts: []
      - alertname: EtcdbootDataDiffers
        eval_time: 23m
        exp_alerts:
          - exp_labels: {instance: a, etcd_cluster: main, severity: critical}
            exp_annotations: {summary: a finds that the members of main hold different data, next: etcdboot status}

  - name: waiting counts across phases, and for the whole node
    interval: 1m
    input_series:
      - series: 'etcdboot_phase{instance="a",etcd_cluster="main",phase="waiting"}'
        values: 1x5 0x20
      - series: 'etcdboot_phase{instance="a",etcd_cluster="main",phase="refused"}'
        values: 0x5 1x20
      - series: 'etcdboot_phase{instance="b",etcd_cluster="main",phase="idle"}'
        values: 1x26
      - series: 'etcdboot_phase{instance="c",etcd_cluster="main",phase="voting"}'
        values: 1x26
      - series: 'etcdboot_node_waiting{instance="d"}'
        values: 1x26
    alert_rule_test:
      - alertname: EtcdbootWaitingTooLong
        eval_time: 9m
        exp_alerts: []
      - alertname: EtcdbootWaitingTooLong
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: a, etcd_cluster: main, severity: warning}
            exp_annotations: {summary: a has not voted for ten minutes, next: etcdboot plan}
          - exp_labels: {instance: d, severity: warning}
            exp_annotations: {summary: d has not voted for ten minutes, next: etcdboot plan}
      - alertname: EtcdbootRefused
        eval_time: 5m
        exp_alerts: []
      - alertname: EtcdbootRefused
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: a, etcd_cluster: main, severity: warning, phase: refused}
            exp_annotations: {summary: a needs an operator to go on in main, next: etcdboot plan}

  - name: a lasting warning
    interval: 1m
    input_series:
      - series: 'etcdboot_warnings{instance="a",etcd_cluster="main"}'
        values: 1x40
      - series: 'etcdboot_step_failing{instance="a",etcd_cluster="main"}'
        values: 0x40
    alert_rule_test:
      - alertname: EtcdbootNeedsAttention
        eval_time: 29m
        exp_alerts: []
      - alertname: EtcdbootNeedsAttention
        eval_time: 31m
        exp_alerts:
          - exp_labels: {instance: a, etcd_cluster: main, severity: warning}
            exp_annotations: {summary: a has a lasting warning or failure in main, next: etcdboot status}

  - name: snapshots that are old, missing, fresh and unknown
    interval: 1m
    input_series:
      - series: 'etcdboot_last_snapshot_timestamp_seconds{instance="a",etcd_cluster="main"}'
        values: 1x60
      - series: 'etcdboot_snapshot_interval_seconds{instance="a",etcd_cluster="main"}'
        values: 900x60
      - series: 'etcdboot_phase{instance="a",etcd_cluster="main",phase="voting"}'
        values: 1x60
      - series: 'etcdboot_last_snapshot_timestamp_seconds{instance="b",etcd_cluster="main"}'
        values: 0x60
      - series: 'etcdboot_snapshot_interval_seconds{instance="b",etcd_cluster="main"}'
        values: 900x60
      - series: 'etcdboot_phase{instance="b",etcd_cluster="main",phase="voting"}'
        values: 1x60
      - series: 'etcdboot_last_snapshot_timestamp_seconds{instance="c",etcd_cluster="main"}'
        values: 1+60x60
      - series: 'etcdboot_snapshot_interval_seconds{instance="c",etcd_cluster="main"}'
        values: 900x60
      - series: 'etcdboot_phase{instance="c",etcd_cluster="main",phase="voting"}'
        values: 1x60
      - series: 'etcdboot_last_snapshot_timestamp_seconds{instance="d",etcd_cluster="main"}'
        values: 0x60
      - series: 'etcdboot_snapshot_interval_seconds{instance="d",etcd_cluster="main"}'
        values: 900x60
      - series: 'etcdboot_phase{instance="d",etcd_cluster="main",phase="voting"}'
        values: 0x60
    alert_rule_test:
      - alertname: EtcdbootSnapshotTooOld
        eval_time: 45m
        exp_alerts: []
      - alertname: EtcdbootSnapshotTooOld
        eval_time: 55m
        exp_alerts:
          - exp_labels: {instance: a, etcd_cluster: main, severity: warning}
            exp_annotations: {summary: main has missed two snapshots in a row, next: etcdboot snapshot save}
      - alertname: EtcdbootNoSnapshot
        eval_time: 14m
        exp_alerts: []
      - alertname: EtcdbootNoSnapshot
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: b, etcd_cluster: main, severity: warning}
            exp_annotations: {summary: b knows of no snapshot of main, next: etcdboot snapshot save}

  - name: a stream that has stopped, and one that keeps up
    interval: 1m
    input_series:
      - series: 'etcdboot_stream_lag_seconds{instance="a",etcd_cluster="main"}'
        values: 0+60x20
      - series: 'etcdboot_stream_lag_seconds{instance="a",etcd_cluster="events"}'
        values: 5x20
    alert_rule_test:
      - alertname: EtcdbootStreamLags
        eval_time: 7m
        exp_alerts: []
      - alertname: EtcdbootStreamLags
        eval_time: 9m
        exp_alerts:
          - exp_labels: {instance: a, etcd_cluster: main, severity: warning}
            exp_annotations: {summary: the latest changes of main are not in the backup store, next: etcdboot status}

  - name: certificates with 13 and 15 days, and CAs with 89 and 91
    interval: 1m
    input_series:
      - series: 'etcdboot_certificate_expiry_timestamp_seconds{instance="a",etcd_cluster="main",kind="leaf"}'
        values: 1123200x20
      - series: 'etcdboot_certificate_expiry_timestamp_seconds{instance="b",etcd_cluster="main",kind="leaf"}'
        values: 1296000x20
      - series: 'etcdboot_certificate_expiry_timestamp_seconds{instance="a",etcd_cluster="main",kind="ca"}'
        values: 7689600x20
      - series: 'etcdboot_certificate_expiry_timestamp_seconds{instance="b",etcd_cluster="main",kind="ca"}'
        values: 7862400x20
    alert_rule_test:
      - alertname: EtcdbootCertificateExpiring
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: a, etcd_cluster: main, severity: critical, kind: leaf}
            exp_annotations: {summary: A certificate of a has less than 14 days left, next: etcdboot pki renew}
      - alertname: EtcdbootCAExpiring
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: a, etcd_cluster: main, severity: warning, kind: ca}
            exp_annotations: {summary: A CA of main has less than 90 days left, next: "rotate the CA, as docs/operate/certificates.md shows"}

  - name: disks that are short by share and by size
    interval: 1m
    input_series:
      - series: 'etcdboot_disk_free_bytes{instance="a",etcd_cluster="main"}'
        values: 1000000000x9
      - series: 'etcdboot_disk_size_bytes{instance="a",etcd_cluster="main"}'
        values: 10000000000x9
      - series: 'etcdboot_disk_free_bytes{instance="b",etcd_cluster="main"}'
        values: 2000000000x9
      - series: 'etcdboot_disk_size_bytes{instance="b",etcd_cluster="main"}'
        values: 10000000000x9
      - series: 'etcdboot_disk_free_bytes{instance="c",etcd_cluster="main"}'
        values: 150000000x9
      - series: 'etcdboot_disk_size_bytes{instance="c",etcd_cluster="main"}'
        values: 500000000x9
    alert_rule_test:
      - alertname: EtcdbootDiskNearlyFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, etcd_cluster: main, severity: warning}
            exp_annotations: {summary: The data disk of main on a is nearly full, next: etcdboot quarantine list}
          - exp_labels: {instance: c, etcd_cluster: main, severity: warning}
            exp_annotations: {summary: The data disk of main on c is nearly full, next: etcdboot quarantine list}

  - name: a failed drill fires once for its cluster, and one that was not tried is no failure
    interval: 1m
    input_series:
      - series: 'etcdboot_drill_outcome{instance="a",etcd_cluster="main",outcome="failed"}'
        values: 0 1x9 0x5
      - series: 'etcdboot_drill_outcome{instance="b",etcd_cluster="main",outcome="failed"}'
        values: 0 1x9 0x5
      - series: 'etcdboot_drill_outcome{instance="a",etcd_cluster="events",outcome="not-tried"}'
        values: 1x16
    alert_rule_test:
      - alertname: EtcdbootDrillFailed
        eval_time: 8m
        exp_alerts:
          - exp_labels: {etcd_cluster: main, severity: warning}
            exp_annotations: {summary: The last restore drill of main failed, next: etcdboot snapshot drill}
      - alertname: EtcdbootDrillFailed
        eval_time: 13m
        exp_alerts: []

  - name: drills that have stopped passing, that never have, that pass, and that are off
    interval: 1m
    input_series:
      - series: 'etcdboot_drill_passed_timestamp_seconds{instance="a",etcd_cluster="stopped"}'
        values: 60x99
      - series: 'etcdboot_drill_interval_seconds{instance="a",etcd_cluster="stopped"}'
        values: 600x99
      - series: 'etcdboot_phase_start_timestamp_seconds{instance="a",etcd_cluster="stopped"}'
        values: 0x99
      - series: 'etcdboot_phase{instance="a",etcd_cluster="stopped",phase="voting"}'
        values: 1x99
      - series: 'etcdboot_drill_passed_timestamp_seconds{instance="a",etcd_cluster="never"}'
        values: 0x99
      - series: 'etcdboot_drill_interval_seconds{instance="a",etcd_cluster="never"}'
        values: 600x99
      - series: 'etcdboot_phase_start_timestamp_seconds{instance="a",etcd_cluster="never"}'
        values: 0x99
      - series: 'etcdboot_phase{instance="a",etcd_cluster="never",phase="voting"}'
        values: 1x99
      - series: 'etcdboot_drill_passed_timestamp_seconds{instance="a",etcd_cluster="passing"}'
        values: 1+60x99
      - series: 'etcdboot_drill_interval_seconds{instance="a",etcd_cluster="passing"}'
        values: 600x99
      - series: 'etcdboot_phase_start_timestamp_seconds{instance="a",etcd_cluster="passing"}'
        values: 0x99
      - series: 'etcdboot_phase{instance="a",etcd_cluster="passing",phase="voting"}'
        values: 1x99
      - series: 'etcdboot_phase_start_timestamp_seconds{instance="a",etcd_cluster="unscheduled"}'
        values: 0x99
      - series: 'etcdboot_phase{instance="a",etcd_cluster="unscheduled",phase="voting"}'
        values: 1x99
    alert_rule_test:
      - alertname: EtcdbootNoDrillPassed
        eval_time: 55m
        exp_alerts: []
      - alertname: EtcdbootNoDrillPassed
        eval_time: 65m
        exp_alerts:
          - exp_labels: {etcd_cluster: stopped, severity: warning}
            exp_annotations: {summary: No restore drill of stopped has passed for three intervals, next: etcdboot snapshot drill}
          - exp_labels: {etcd_cluster: never, severity: warning}
            exp_annotations: {summary: No restore drill of never has passed for three intervals, next: etcdboot snapshot drill}

  - name: a database that is defragmented in time pages nobody
    interval: 1m
    input_series:
      - series: 'etcdboot_database_size_bytes{instance="a",etcd_cluster="main"}'
        values: 85x30
      - series: 'etcdboot_database_quota_bytes{instance="a",etcd_cluster="main"}'
        values: 100x30
      - series: 'etcdboot_database_size_bytes{instance="b",etcd_cluster="main"}'
        values: 85x5 40x25
      - series: 'etcdboot_database_quota_bytes{instance="b",etcd_cluster="main"}'
        values: 100x30
      - series: 'etcdboot_database_size_bytes{instance="c",etcd_cluster="main"}'
        values: 85x30
    alert_rule_test:
      - alertname: EtcdbootDatabaseNearQuota
        eval_time: 9m
        exp_alerts: []
      - alertname: EtcdbootDatabaseNearQuota
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: a, etcd_cluster: main, severity: warning}
            exp_annotations: {summary: "The database of main on a is near its quota", next: etcdboot status}

  - name: NOSPACE fires at once, and once
    interval: 1m
    input_series:
      - series: 'etcdboot_nospace_alarm{instance="a",etcd_cluster="main"}'
        values: 0 0 1
      - series: 'etcdboot_nospace_alarm{instance="b",etcd_cluster="main"}'
        values: 0 0 1
    alert_rule_test:
      - alertname: EtcdbootNoSpace
        eval_time: 1m
        exp_alerts: []
      - alertname: EtcdbootNoSpace
        eval_time: 2m
        exp_alerts:
          - exp_labels: {etcd_cluster: main, severity: critical}
            exp_annotations: {summary: "main has a NOSPACE alarm, and takes no writes", next: etcdboot status}

  - name: a reboot and a lone voter are no lack of tolerance
    interval: 1m
    input_series:
      - series: 'etcdboot_failures_tolerated{instance="a",etcd_cluster="main"}'
        values: 0x9 1 0x20
      - series: 'etcdboot_voters{instance="a",etcd_cluster="main"}'
        values: 3x31
      - series: 'etcdboot_failures_tolerated{instance="b",etcd_cluster="main"}'
        values: 0x31
      - series: 'etcdboot_voters{instance="b",etcd_cluster="main"}'
        values: 3x31
      - series: 'etcdboot_failures_tolerated{instance="z",etcd_cluster="lone"}'
        values: 0x31
      - series: 'etcdboot_voters{instance="z",etcd_cluster="lone"}'
        values: 1x31
    alert_rule_test:
      - alertname: EtcdbootNoTolerance
        eval_time: 20m
        exp_alerts: []
      - alertname: EtcdbootNoTolerance
        eval_time: 27m
        exp_alerts:
          - exp_labels: {etcd_cluster: main, severity: warning}
            exp_annotations: {summary: "One more failure loses the quorum of main", next: etcdboot status}

  - name: a dead machine is told of once
    interval: 1m
    input_series:
      - series: 'etcdboot_dead_machines{instance="a",etcd_cluster="main"}'
        values: 0 1x15
      - series: 'etcdboot_dead_machines{instance="b",etcd_cluster="main"}'
        values: 0 1x15
    alert_rule_test:
      - alertname: EtcdbootMachineDead
        eval_time: 10m
        exp_alerts: []
      - alertname: EtcdbootMachineDead
        eval_time: 12m
        exp_alerts:
          - exp_labels: {etcd_cluster: main, severity: warning}
            exp_annotations: {summary: "A machine of main seems dead", next: etcdboot status}

  - name: one stall is no slow disk
    interval: 1m
    input_series:
      - series: 'etcdboot_wal_fsync_p99_seconds{instance="a",etcd_cluster="main"}'
        values: 0.6x15
      - series: 'etcdboot_backend_commit_p99_seconds{instance="b",etcd_cluster="main"}'
        values: 0.3x15
      - series: 'etcdboot_wal_fsync_p99_seconds{instance="c",etcd_cluster="main"}'
        values: 4x5 0.4x10
    alert_rule_test:
      - alertname: EtcdbootSlowDisk
        eval_time: 9m
        exp_alerts: []
      - alertname: EtcdbootSlowDisk
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: a, etcd_cluster: main, severity: warning}
            exp_annotations: {summary: "The disk of main on a is slow", next: etcdboot status}
          - exp_labels: {instance: b, etcd_cluster: main, severity: warning}
            exp_annotations: {summary: "The disk of main on b is slow", next: etcdboot status}

  - name: a slow peer
    interval: 1m
    input_series:
      - series: 'etcdboot_peer_round_trip_p99_seconds{instance="a",etcd_cluster="main"}'
        values: 0.2x15
      - series: 'etcdboot_peer_round_trip_p99_seconds{instance="b",etcd_cluster="main"}'
        values: 0.1x15
    alert_rule_test:
      - alertname: EtcdbootSlowPeer
        eval_time: 9m
        exp_alerts: []
      - alertname: EtcdbootSlowPeer
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: a, etcd_cluster: main, severity: warning}
            exp_annotations: {summary: "a has slow round trips to a peer in main", next: etcdboot status}

  - name: settings may differ while a change goes round
    interval: 1m
    input_series:
      - series: 'etcdboot_settings_differing{instance="a",etcd_cluster="main"}'
        values: 1x40 0 2x70
    alert_rule_test:
      - alertname: EtcdbootSettingsDiffer
        eval_time: 90m
        exp_alerts: []
      - alertname: EtcdbootSettingsDiffer
        eval_time: 105m
        exp_alerts:
          - exp_labels: {etcd_cluster: main, severity: warning}
            exp_annotations: {summary: "Settings of main differ between nodes", next: etcdboot status}

  - name: an agent that is locked out
    interval: 1m
    input_series:
      - series: 'etcdboot_locked_out{instance="a",etcd_cluster="main"}'
        values: 1x10
      - series: 'etcdboot_locked_out{instance="b",etcd_cluster="main"}'
        values: 1x2 0x8
    alert_rule_test:
      - alertname: EtcdbootLockedOut
        eval_time: 4m
        exp_alerts: []
      - alertname: EtcdbootLockedOut
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, etcd_cluster: main, severity: critical}
            exp_annotations: {summary: "The authentication of main locks out the agent on a", next: etcdboot auth setup}

  - name: a quarantine is large by its share, or by what is left
    interval: 1m
    input_series:
      - series: 'etcdboot_quarantine_bytes{instance="a",etcd_cluster="main"}'
        values: 3e9x35
      - series: 'etcdboot_disk_free_bytes{instance="a",etcd_cluster="main"}'
        values: 10e9x35
      - series: 'etcdboot_disk_size_bytes{instance="a",etcd_cluster="main"}'
        values: 20e9x35
      - series: 'etcdboot_quarantine_bytes{instance="b",etcd_cluster="main"}'
        values: 3e8x35
      - series: 'etcdboot_disk_free_bytes{instance="b",etcd_cluster="main"}'
        values: 2e8x35
      - series: 'etcdboot_disk_size_bytes{instance="b",etcd_cluster="main"}'
        values: 1e9x35
      - series: 'etcdboot_quarantine_bytes{instance="c",etcd_cluster="main"}'
        values: 3e8x35
      - series: 'etcdboot_disk_free_bytes{instance="c",etcd_cluster="main"}'
        values: 6e8x35
      - series: 'etcdboot_disk_size_bytes{instance="c",etcd_cluster="main"}'
        values: 1e9x35
      - series: 'etcdboot_quarantine_bytes{instance="d",etcd_cluster="main"}'
        values: 3e9x35
      - series: 'etcdboot_disk_free_bytes{instance="d",etcd_cluster="main"}'
        values: 90e9x35
      - series: 'etcdboot_disk_size_bytes{instance="d",etcd_cluster="main"}'
        values: 100e9x35
    alert_rule_test:
      - alertname: EtcdbootQuarantineLarge
        eval_time: 29m
        exp_alerts: []
      - alertname: EtcdbootQuarantineLarge
        eval_time: 31m
        exp_alerts:
          - exp_labels: {instance: a, etcd_cluster: main, severity: warning}
            exp_annotations: {summary: "Old data of main takes much of the volume on a", next: etcdboot quarantine list}
          - exp_labels: {instance: b, etcd_cluster: main, severity: warning}
            exp_annotations: {summary: "Old data of main takes much of the volume on b", next: etcdboot quarantine list}

  - name: a maintenance that was forgotten
    interval: 1m
    input_series:
      - series: 'etcdboot_maintenance_start_timestamp_seconds{instance="a",etcd_cluster="main"}'
        values: 60x70
      - series: 'etcdboot_maintenance_start_timestamp_seconds{instance="b",etcd_cluster="main"}'
        values: 60x10 stale
    alert_rule_test:
      - alertname: EtcdbootMaintenanceTooLong
        eval_time: 60m
        exp_alerts: []
      - alertname: EtcdbootMaintenanceTooLong
        eval_time: 62m
        exp_alerts:
          - exp_labels: {instance: a, etcd_cluster: main, severity: warning}
            exp_annotations: {summary: "a has been in maintenance for over an hour, and holds the lock of main", next: etcdboot maintenance end}
