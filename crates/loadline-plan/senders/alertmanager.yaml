# Prometheus Alertmanager. Its route for alertname="LoadlineAudit" must lead to the audit's receiver.
name: alertmanager
base_url: http://127.0.0.1:9093

targets:
  api: "{{ params.base_url }}"

health:
  http: "{{ targets.api }}/-/healthy"

trigger:
  http:
    url: "{{ targets.api }}/api/v2/alerts"
    json:
      - labels: {alertname: LoadlineAudit, loadline_run: "{{ run_id }}", loadline_id: "{{ correlation_id }}"}

callback:
  events: $.alerts[?@.status == 'firing' && @.labels.alertname == 'LoadlineAudit']
  execution_id: $.labels.loadline_id
  signature: none

promises:
  guarantee: at-least-once
  retry: {on: 5xx, within: 5s}

metrics:
  scrape:
    http: "{{ targets.api }}/metrics"
  names:
    - alertmanager_alerts_received_total
    - alertmanager_notification_requests_total
    - alertmanager_notification_requests_failed_total
    - process_cpu_seconds_total
    - process_resident_memory_bytes

limitations:
  - Alertmanager does not sign notifications, and has no status for one.
  - Alerts are not deleted. They expire after the resolve_timeout.
  - A notification repeats every firing alert of its group, so the route must group by loadline_id.
