# Prometheus rules for rdmatrace. A failure that a job gets over fires none of them.
# A series appears with its first failure, and increase() does not see that one. So each rule on a
# counter also takes a series that is new on a tracer which was already up.
groups:
  - name: rdmatrace
    rules:
      - alert: RdmaDeviceDown
        expr: rdmatrace_host_fault{reason=~"port_down|device_fault|firmware_silent"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.reason }} on {{ $labels.device }} of {{ $labels.instance }}"
      - alert: RdmaHostDegraded
        expr: rdmatrace_host_fault{reason!~"port_down|device_fault|firmware_silent"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.reason }} on {{ $labels.instance }}"
      - alert: RdmaPacketsDamaged
        expr: increase(rdmatrace_port_errors_total{counter="rx_icrc_encapsulated"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} of {{ $labels.instance }} keeps receiving damaged packets"
      - alert: RdmaConnectionsFailing
        expr: |
          sum by (instance, name) (
            (rdmatrace_fatal_failures_total{kind="event"} unless rdmatrace_fatal_failures_total offset 5m) and on (instance) (up offset 5m == 1)
            or increase(rdmatrace_fatal_failures_total{kind="event"}[5m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "Processes end on {{ $labels.name }} on {{ $labels.instance }}"
      - alert: RdmaCallsFailing
        expr: |
          sum by (instance, cause) (
            (rdmatrace_fatal_failures_total{kind="call"} unless rdmatrace_fatal_failures_total offset 5m) and on (instance) (up offset 5m == 1)
            or increase(rdmatrace_fatal_failures_total{kind="call"}[5m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "Processes end on failed RDMA calls on {{ $labels.instance }}: {{ $labels.cause }}"
      - alert: RdmaDriverMismatch
        expr: |
          sum by (instance, kind) (
            (rdmatrace_mismatches_total unless rdmatrace_mismatches_total offset 5m) and on (instance) (up offset 5m == 1)
            or increase(rdmatrace_mismatches_total[5m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "A driver and its program disagree on {{ $labels.instance }}: {{ $labels.kind }}"
      - alert: RdmatraceLosingRecords
        expr: sum by (instance) (increase(rdmatrace_lost_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "rdmatrace drops records on {{ $labels.instance }}"
      - alert: RdmatracePartlyBlind
        expr: rdmatrace_missing == 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "rdmatrace on {{ $labels.instance }} traces without {{ $labels.what }}"
      - alert: RdmatraceDown
        # Any target that has served the tracer's metrics in the last day, whatever its scrape job is named.
        expr: up == 0 and on (job, instance) last_over_time(rdmatrace_lost_total[1d])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "rdmatrace does not answer on {{ $labels.instance }}"
