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
  leader: cronlite_leader_is_leader
  in_flight: cronlite_dispatcher_events_in_flight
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

# Three instances: of the built-in stand-in, or under Compose of the image that CRONLITE_IMAGE names.
managed:
  instances: [cronlite-1, cronlite-2, cronlite-3]
  database:
    service: postgres
    url: "postgres://cronlite:{{ params.password }}@{{ params.address }}/cronlite?sslmode=disable"
  receiver_port: 19090

stack:
  project: cronlite-benchmark
  image: "{{ env.LOADLINE_IMAGE | default('') }}"
  services:
    postgres:
      only: compose
      role: support
      port: 5432
      publish: 15432
      env: {POSTGRES_USER: cronlite, POSTGRES_DB: cronlite, POSTGRES_PASSWORD: "{{ params.password }}"}
      compose:
        image: "{{ env.POSTGRES_IMAGE | default('postgres:16') }}"
        # Older versions do not migrate themselves. Without the variable, this is an empty volume.
        volumes: ["{{ env.CRONLITE_SCHEMA_DIR | default('no-schema') }}:/docker-entrypoint-initdb.d:ro"]
        healthcheck: {test: [CMD, pg_isready, --host=127.0.0.1, --username=cronlite], interval: 1s, retries: 60}
    cronlite-1: &instance
      stand_in: true
      command: [loadline, serve, scheduler, --listen, "{{ stack.listen }}", --backoff, "{{ params.backoff }}"]
      publish: 18080
      after: [postgres]
      ready: {path: /health}
      env:
        API_KEY: "{{ params.api_key }}"
        DATABASE_URL: "{{ params.database_url }}"
        DISPATCHER_WORKERS: 2
        DB_POLL_INTERVAL: 100ms
        TICK_INTERVAL: 1s
        RECONCILE_ENABLED: true
        RECONCILE_INTERVAL: 1s
        RECONCILE_REQUEUE_THRESHOLD: "{{ params.lease }}"
        LEADER_RETRY_INTERVAL: 1s
        LEADER_HEARTBEAT_INTERVAL: 500ms
        RATE_LIMIT: 100000
      compose:
        image: "{{ env.CRONLITE_IMAGE | default('') }}"
        depends_on: {postgres: {condition: service_healthy}}
        extra_hosts: ["host.docker.internal:host-gateway"]
        environment:
          DATABASE_URL: "postgres://cronlite:{{ params.password }}@{{ hosts.postgres }}/cronlite?sslmode=disable"
          CRONLITE_ENV: benchmark
          DISPATCH_MODE: db
          MIGRATE_ON_START: true
          METRICS_ENABLED: true
          METRICS_PUBLIC: true
          NAMESPACE_RATE_LIMIT: 100000
          RECONCILE_THRESHOLD: 19m
          WEBHOOK_ALLOWED_PRIVATE_SUFFIXES: host.docker.internal
    cronlite-2: {<<: *instance, publish: 18081}
    cronlite-3: {<<: *instance, publish: 18082}

limitations:
  - The API omits delivery attempts, their times and claimed_at; only --diagnostic can read them.
  - The time at which a status became terminal is not stored, so polling gives only a bound on it.
  - No execution or attempt says which worker or instance handled it.
  - A callback carries no id of the caller's, so executions are matched by the id in the trigger's reply.
  - The retry backoff of a real CronLite cannot be shortened.
  - A claim commits before its delivery, so only the receiver can show what a requeue repeated.
  - Cron expressions have a resolution of one minute.
