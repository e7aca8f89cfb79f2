# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a first failure alerts, and the alert ends
    interval: 1m
    input_series:
      - {series: 'up{job="rdmatrace", instance="a"}', values: "1x30"}
      - {series: 'rdmatrace_events_total{instance="a", name="PORT_ERR", device="mlx5_0", benign="false"}', values: "_x10 1x20"}
      - {series: 'rdmatrace_events_total{instance="a", name="GID_CHANGE", benign="true"}', values: "0+1x30"}
      - {series: 'rdmatrace_events_total{instance="a", name="RETRY_EXC_ERR", benign="false"}', values: "3x19 4x10"}
      - {series: 'rdmatrace_causes_total{instance="a", cause="memlock_limit"}', values: "_x10 1x20"}
      - {series: 'rdmatrace_mismatches_total{instance="a", kind="swallowed"}', values: "_x10 1x20"}
    alert_rule_test:
      - eval_time: 9m
        alertname: RdmaDeviceDown
      - eval_time: 11m
        alertname: RdmaDeviceDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, device: mlx5_0, name: PORT_ERR}
            exp_annotations: {summary: "PORT_ERR on mlx5_0 of a"}
      - eval_time: 20m
        alertname: RdmaDeviceDown
      - eval_time: 11m
        alertname: RdmaConnectionsFailing
      - eval_time: 2m
        alertname: RdmaConnectionsFailing
      - eval_time: 21m
        alertname: RdmaConnectionsFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: RETRY_EXC_ERR}
            exp_annotations: {summary: "RETRY_EXC_ERR on a"}
      - eval_time: 11m
        alertname: RdmaCallsFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cause: memlock_limit}
            exp_annotations: {summary: "RDMA calls fail on a: memlock_limit"}
      - eval_time: 11m
        alertname: RdmaDriverMismatch
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, kind: swallowed}
            exp_annotations: {summary: "A driver and its program disagree on a: swallowed"}
  - name: the tracer's own troubles
    interval: 1m
    input_series:
      - {series: 'up{job="rdmatrace", instance="a"}', values: "1x4 0x25"}
      - {series: 'rdmatrace_missing{instance="b", what="origins"}', values: "1x30"}
      - {series: 'rdmatrace_lost_total{instance="b", kind="output"}', values: "0x9 50x20"}
    alert_rule_test:
      - eval_time: 10m
        alertname: RdmatraceDown
      - eval_time: 16m
        alertname: RdmatraceDown
        exp_alerts:
          - exp_labels: {severity: warning, job: rdmatrace, instance: a}
            exp_annotations: {summary: "rdmatrace does not answer on a"}
      - eval_time: 16m
        alertname: RdmatracePartlyBlind
        exp_alerts:
          - exp_labels: {severity: info, instance: b, what: origins}
            exp_annotations: {summary: "rdmatrace on b traces without origins"}
      - eval_time: 9m
        alertname: RdmatraceLosingRecords
      - eval_time: 11m
        alertname: RdmatraceLosingRecords
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: "rdmatrace drops records on b"}
