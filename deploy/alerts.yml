# Prometheus rules for rdmatrace. They expect a scrape job of that name.
# A series appears with its first failure, and increase() does not see that one. So each rule also
# takes a series that is new on a tracer which was already up.
groups:
  - name: rdmatrace
    rules:
      - alert: RdmaDeviceDown
        expr: |
          sum by (instance, device, name) (
            (rdmatrace_events_total{name=~"PORT_ERR|DEVICE_FATAL"} unless rdmatrace_events_total{name=~"PORT_ERR|DEVICE_FATAL"} offset 5m) and on (instance) (up offset 5m == 1)
            or increase(rdmatrace_events_total{name=~"PORT_ERR|DEVICE_FATAL"}[5m])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.device }} of {{ $labels.instance }}"
      - alert: RdmaConnectionsFailing
        expr: |
          sum by (instance, name) (
            (rdmatrace_events_total{benign="false", name!~"PORT_ERR|DEVICE_FATAL"} unless rdmatrace_events_total{benign="false", name!~"PORT_ERR|DEVICE_FATAL"} offset 5m) and on (instance) (up offset 5m == 1)
            or increase(rdmatrace_events_total{benign="false", name!~"PORT_ERR|DEVICE_FATAL"}[5m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }}"
      - alert: RdmaCallsFailing
        expr: |
          sum by (instance, cause) (
            (rdmatrace_causes_total unless rdmatrace_causes_total offset 5m) and on (instance) (up offset 5m == 1)
            or increase(rdmatrace_causes_total[5m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "RDMA calls fail on {{ $labels.instance }}: {{ $labels.cause }}"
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
        expr: up{job="rdmatrace"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "rdmatrace does not answer on {{ $labels.instance }}"
