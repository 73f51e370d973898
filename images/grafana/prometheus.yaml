# What the dashboard needs in Prometheus's configuration. docs/operate/dashboard.md says how to open the two ports.
scrape_configs:
  - job_name: etcdboot
    scrape_interval: 15s
    static_configs:
      - targets: ["10.0.0.11:2377", "10.0.0.12:2377", "10.0.0.13:2377"]
    # Without the port, a machine has one name in both jobs.
    relabel_configs:
      - {source_labels: [__address__], regex: '(.+):\d+', target_label: instance}

  - job_name: etcd
    scrape_interval: 15s
    # One entry for each etcd cluster. etcd does not know its cluster's name, so the label gives it.
    static_configs:
      - targets: ["10.0.0.11:2381", "10.0.0.12:2381", "10.0.0.13:2381"]
        labels: {etcd_cluster: main}
    relabel_configs:
      - {source_labels: [__address__], regex: '(.+):\d+', target_label: instance}
