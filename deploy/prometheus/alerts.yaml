# List this file under `rule_files` in Prometheus. The rules on late labels compare the last day with
# the week before it, so they need no threshold of your model's own.
groups:
  - name: sidewire-answers
    rules:
      - alert: SidewireDevicesDrifting
        expr: max(sidewire_cloud_drifting_devices) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Some devices send samples unlike those of any class. `sidewire monitor` names them.
      - alert: SidewireAccuracyFell
        expr: |
          sum(increase(sidewire_cloud_labelled_right_total[1d]))
            / (sum(increase(sidewire_cloud_labelled_classes_total[1d])) >= 200)
          < sum(increase(sidewire_cloud_labelled_right_total[7d] offset 1d))
            / sum(increase(sidewire_cloud_labelled_classes_total[7d] offset 1d)) - 0.07
        labels: { severity: warning }
        annotations:
          summary: Accuracy on late labels has fallen by over 7 points. Try `sidewire refit`.
      - alert: SidewireOverconfident
        expr: |
          (sum(increase(sidewire_cloud_labelled_confidence_total[1d])) - sum(increase(sidewire_cloud_labelled_right_total[1d])))
            / (sum(increase(sidewire_cloud_labelled_classes_total[1d])) >= 200) > 0.1
        labels: { severity: warning }
        annotations:
          summary: Confidence is over 10 points above accuracy.
      - alert: SidewireErrorRose
        expr: |
          sum(increase(sidewire_cloud_labelled_squared_error_total[1d]))
            / (sum(increase(sidewire_cloud_labelled_numbers_total[1d])) >= 200)
          > 2 * sum(increase(sidewire_cloud_labelled_squared_error_total[7d] offset 1d))
            / sum(increase(sidewire_cloud_labelled_numbers_total[7d] offset 1d))
        labels: { severity: warning }
        annotations:
          summary: The mean squared error on late labels has doubled. Try `sidewire refit`.
      - alert: SidewireIntervalsTooNarrow
        expr: |
          sum(increase(sidewire_cloud_labelled_covered_total[1d]))
            / (sum(increase(sidewire_cloud_labelled_numbers_total[1d])) >= 200) < 0.75
        labels: { severity: warning }
        annotations:
          summary: Under 75% of the 90% intervals hold the truth.
      - alert: SidewireSuspectSamples
        expr: sum(rate(sidewire_cloud_suspect_results_total[1h])) / sum(rate(sidewire_cloud_results_total[1h])) > 0.05
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Over 5% of samples have values that are missing or out of range.
      - alert: SidewireSideRowsMissing
        expr: |
          sum(rate(sidewire_cloud_results_total{basis=~"side_missing|side_stale"}[1h]))
            / sum(rate(sidewire_cloud_results_total[1h])) > 0.1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Over 10% of answers lack S. Check the `side` feed.

  - name: sidewire-delivery
    rules:
      - alert: SidewireStoreDown
        expr: sidewire_cloud_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The store takes no writes, so nothing is acknowledged.
      - alert: SidewireSamplesLost
        expr: |
          increase(sidewire_cloud_lost_results_total[1h]) > 0
            or increase(sidewire_cloud_frames_total{outcome="dropped"}[1h]) > 0
            or increase(sidewire_edge_lost_total[1h]) > 0
            or increase(sidewire_edge_dropped_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: Samples or results have been lost. The log says why.
      - alert: SidewireFramesHeld
        expr: increase(sidewire_cloud_frames_total{outcome="held"}[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: Frames are waiting for a bundle that is not served.
      - alert: SidewireBacklog
        expr: sidewire_edge_spool_age_seconds > 3600
        labels: { severity: warning }
        annotations:
          summary: A device has held samples for over an hour.
