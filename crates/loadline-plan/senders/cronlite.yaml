# CronLite, a cron-to-webhook scheduler on PostgreSQL: https://github.com/djlord-it/cronlite
name: cronlite
base_url: http://127.0.0.1:8080
environment:
  api_key: CRONLITE_API_KEY
  database_url: CRONLITE_BENCHMARK_DATABASE_URL

targets:
  api:
    url: "{{ params.base_url }}"
    auth: {bearer: "{{ params.api_key }}"}

health:
  http: "{{ targets.api }}/health"

setup:
  http:
    url: "{{ targets.api }}/jobs"
    json: &job
      name: "{{ job_name }}"
      # Every job needs a schedule. This is the rarest one.
      cron_expression: 17 3 29 2 *
      timezone: UTC
      webhook_url: "{{ callback_url }}"
      webhook_secret: "{{ secret }}"
      webhook_timeout_seconds: "{{ reply_timeout_seconds }}"
      tags: {benchmark_run_id: "{{ run_id }}", scenario: "{{ scenario }}"}
  check: {status: 201}
  capture: {job_id: $.id}

trigger:
  http: {method: POST, url: "{{ targets.api }}/jobs/{{ job_id }}/trigger"}
  check: {status: 201}
  capture: {execution_id: $.id}

teardown:
  http: {method: DELETE, url: "{{ targets.api }}/jobs/{{ job_id }}"}
  check: {status: [204, 404]}

control:
  get:
    http: "{{ targets.api }}/jobs/{{ job_id }}"
    check: {json: {$.name: "{{ job_name }}"}}
  rename:
    http: {method: PATCH, url: "{{ targets.api }}/jobs/{{ job_id }}", json: {name: renamed-by-loadline}}
    check: {json: {$.name: renamed-by-loadline}}
  pause: &pause
    http: {method: POST, url: "{{ targets.api }}/jobs/{{ job_id }}/pause"}
    check: {json: {$.enabled: false}}
  resume:
    http: {method: POST, url: "{{ targets.api }}/jobs/{{ job_id }}/resume"}
    check: {json: {$.enabled: true}}
  list-executions:
    http: "{{ targets.api }}/jobs/{{ job_id }}/executions"

recurring:
  every: 1m
  setup:
    http:
      url: "{{ targets.api }}/jobs"
      json: {<<: *job, cron_expression: "* * * * *"}
    check: {status: 201}
    capture: {job_id: $.id}
  stop: *pause

callback:
  execution_id: {header: X-CronLite-Execution-ID, json: $.execution_id}
  attempt_id: {header: X-CronLite-Event-ID}
  signature: {header: X-CronLite-Signature}

promises:
  guarantee: at-least-once
  reply_timeout: 10s
  lease: 2m
  retry:
    on: [5xx, 429]
    never: 4xx
    backoff: [30s, 2m, 10m]
    fast_test: {backoff: [300ms, 600ms, 1200ms], reply_timeout: 1s, stand_in_only: true}

status:
  one:
    http: "{{ targets.api }}/executions/{{ execution_id }}"
  list:
    http: "{{ targets.api }}/jobs/{{ job_id }}/executions?limit={{ limit }}&offset={{ offset }}"
  items: $.executions[*]
  page_size: 1000
  fields: {id: $.id, status: $.status, scheduled_at: $.scheduled_at, fired_at: $.fired_at, created_at: $.created_at}
  delivered: [delivered]
  failed: [failed]

metrics:
  scrape:
    http: "{{ targets.api }}/metrics"
  names:
    - cronlite_leader_is_leader
    - cronlite_dispatcher_delivery_attempts_total
    - cronlite_dispatcher_delivery_outcomes_total
    - cronlite_dispatcher_retry_attempts_total
    - cronlite_dispatcher_events_in_flight
    - cronlite_scheduler_jobs_triggered_total
    - cronlite_scheduler_tick_errors_total
    - cronlite_orphaned_executions
    - process_cpu_seconds_total
    - process_resident_memory_bytes

database:
  executions: >-
    SELECT id AS execution_id, status, scheduled_at, fired_at, created_at, claimed_at
    FROM executions WHERE id = ANY($1::uuid[])
  attempts: >-
    SELECT execution_id, id AS attempt_id, status_code, started_at, finished_at
    FROM delivery_attempts WHERE execution_id = ANY($1::uuid[])
  gauges:
    queue_depth: SELECT count(*) FROM executions WHERE status = 'emitted'
    active_executions: SELECT count(*) FROM executions WHERE status = 'in_progress'
    oldest_queued_seconds: >-
      SELECT coalesce(extract(epoch FROM now() - min(created_at)), 0) FROM executions WHERE status = 'emitted'
    connections: SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
    database_bytes: SELECT pg_database_size(current_database())

limitations:
  - The API omits delivery attempts, their times and claimed_at; only --diagnostic can read them.
  - The time at which a status became terminal is not stored, so polling gives only a bound on it.
  - No execution or attempt says which worker or instance handled it.
  - A callback carries no id of the caller's, so executions are matched by the id in the trigger's reply.
  - The retry backoff of a real CronLite cannot be shortened.
  - A claim commits before its delivery, so only the receiver can show what a requeue repeated.
  - Cron expressions have a resolution of one minute.
