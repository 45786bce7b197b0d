# For `promtool test rules`. One agent's view is not enough to call a host down.
rule_files: [../examples/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'shoal_host_up{instance="a",host="dead"}', values: 0x20 }
      - { series: 'shoal_host_up{instance="b",host="dead"}', values: 0x20 }
      - { series: 'shoal_host_up{instance="a",host="far"}', values: 0x20 }
      - { series: 'shoal_host_up{instance="b",host="far"}', values: 1x20 }
      - { series: 'shoal_host_up{instance="a",host="resting"}', values: 0x20 }
      - { series: 'shoal_host_cordoned{instance="a",host="resting"}', values: 1x20 }
      - { series: 'shoal_pool_replicas{pool="ci"}', values: 6x20 }
      - { series: 'shoal_pool_ready{pool="ci"}', values: 2x20 }
      - { series: 'shoal_pool_replicas{pool="web"}', values: 6x20 }
      - { series: 'shoal_pool_ready{pool="web"}', values: 5x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: ShoalHostDown
        exp_alerts:
          - exp_labels: { host: dead, severity: warning }
            exp_annotations: { summary: No agent sees dead. }
      - eval_time: 20m
        alertname: ShoalPoolShort
        exp_alerts:
          - exp_labels: { pool: ci, severity: warning }
            exp_annotations: { summary: Fewer than half of ci are ready. See shoal describe pool. }
