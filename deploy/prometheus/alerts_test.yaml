# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 10m

tests:
  # Two good days, and then two in which the sensors have drifted.
  - interval: 2m
    input_series:
      - { series: sidewire_cloud_drifting_devices, values: 0x1440 3x1440 }
      - { series: sidewire_cloud_labelled_classes_total, values: 0+10x2880 }
      - { series: sidewire_cloud_labelled_confidence_total, values: 0+9x2880 }
      - { series: sidewire_cloud_labelled_right_total, values: 0+9x1440 12966+6x1440 }
      - { series: sidewire_cloud_labelled_numbers_total, values: 0+10x2880 }
      - { series: sidewire_cloud_labelled_covered_total, values: 0+9x1440 12965+5x1440 }
      - { series: sidewire_cloud_labelled_squared_error_total, values: 0+10x1440 14440+40x1440 }
    promql_expr_test:
      - { expr: count(ALERTS), eval_time: 47h, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 72h
        exp_samples:
          - { labels: '{alertname="SidewireAccuracyFell"}', value: 1 }
          - { labels: '{alertname="SidewireDevicesDrifting"}', value: 1 }
          - { labels: '{alertname="SidewireErrorRose"}', value: 1 }
          - { labels: '{alertname="SidewireIntervalsTooNarrow"}', value: 1 }
          - { labels: '{alertname="SidewireOverconfident"}', value: 1 }

  # Two good hours, and then everything fails.
  - interval: 2m
    input_series:
      - { series: sidewire_cloud_ready, values: 1x60 0x60 }
      - { series: sidewire_cloud_lost_results_total, values: 0x60 0+1x60 }
      - { series: 'sidewire_cloud_frames_total{outcome="held"}', values: 0x60 0+1x60 }
      - { series: 'sidewire_cloud_results_total{basis="both"}', values: 0+10x121 }
      - { series: 'sidewire_cloud_results_total{basis="side_stale"}', values: 0x60 0+10x60 }
      - { series: sidewire_cloud_suspect_results_total, values: 0x60 0+10x60 }
      - { series: sidewire_edge_spool_age_seconds, values: 5x60 0+120x60 }
    promql_expr_test:
      - { expr: count(ALERTS), eval_time: 110m, exp_samples: [] }
      - { expr: 'count(ALERTS{alertstate="firing"})', eval_time: 4h, exp_samples: [{ labels: '{}', value: 6 }] }
