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
