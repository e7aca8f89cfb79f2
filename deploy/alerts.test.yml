# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: only what ends a process or lasts alerts, and for as long as it lasts
    interval: 1m
    input_series:
      - {series: 'up{job="rdmatrace", instance="a"}', values: "1x30"}
      - {series: 'rdmatrace_host_fault{instance="a", reason="port_down", device="mlx5_0"}', values: "_x10 1x15 stale"}
      - {series: 'rdmatrace_host_fault{instance="a", reason="link_flapping", device="mlx5_1"}', values: "_x10 1x20"}
      - {series: 'rdmatrace_events_total{instance="a", name="LOC_QP_OP_ERR", benign="false"}', values: "0+1x30"}
      - {series: 'rdmatrace_causes_total{instance="a", cause="address_in_use"}', values: "0+1x30"}
      - {series: 'rdmatrace_fatal_failures_total{instance="a", kind="event", name="RETRY_EXC_ERR"}', values: "3x19 4x10"}
      - {series: 'rdmatrace_fatal_failures_total{instance="a", kind="call", cause="memlock_limit"}', values: "_x10 1x20"}
      - {series: 'rdmatrace_mismatches_total{instance="a", kind="swallowed"}', values: "_x10 1x20"}
      - {series: 'rdmatrace_port_errors_total{instance="a", device="mlx5_0", counter="rx_icrc_encapsulated"}', values: "0+2x30"}
      - {series: 'rdmatrace_port_errors_total{instance="a", device="mlx5_1", counter="rx_icrc_encapsulated"}', values: "7x5 8x25"}
    alert_rule_test:
      - eval_time: 20m
        alertname: RdmaPacketsDamaged
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: mlx5_0, counter: rx_icrc_encapsulated}
            exp_annotations: {summary: "mlx5_0 of a keeps receiving damaged packets"}
      - eval_time: 9m
        alertname: RdmaDeviceDown
      - eval_time: 24m
        alertname: RdmaDeviceDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, device: mlx5_0, reason: port_down}
            exp_annotations: {summary: "port_down on mlx5_0 of a"}
      - eval_time: 28m
        alertname: RdmaDeviceDown
      - eval_time: 28m
        alertname: RdmaHostDegraded
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: mlx5_1, reason: link_flapping}
            exp_annotations: {summary: "link_flapping on a"}
      - eval_time: 11m
        alertname: RdmaConnectionsFailing
      - eval_time: 2m
        alertname: RdmaConnectionsFailing
      - eval_time: 21m
        alertname: RdmaConnectionsFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: RETRY_EXC_ERR}
            exp_annotations: {summary: "Processes end on RETRY_EXC_ERR on a"}
      - eval_time: 11m
        alertname: RdmaCallsFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cause: memlock_limit}
            exp_annotations: {summary: "Processes end on failed RDMA calls on a: memlock_limit"}
      - eval_time: 11m
        alertname: RdmaDriverMismatch
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, kind: swallowed}
            exp_annotations: {summary: "A driver and its program disagree on a: swallowed"}
  - name: the tracer's own troubles
    interval: 1m
    input_series:
      - {series: 'up{job="pods", instance="a"}', values: "1x4 0x25"}
      - {series: 'up{job="pods", instance="other"}', values: "1x4 0x25"}
      - {series: 'rdmatrace_lost_total{job="pods", instance="a", kind="output"}', values: "0x4"}
      - {series: 'rdmatrace_missing{instance="b", what="origins"}', values: "1x30"}
      - {series: 'rdmatrace_lost_total{instance="b", kind="output"}', values: "0x9 50x20"}
    alert_rule_test:
      - eval_time: 10m
        alertname: RdmatraceDown
      - eval_time: 16m
        alertname: RdmatraceDown
        exp_alerts:
          - exp_labels: {severity: warning, job: pods, instance: a}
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
