# The Searchbase capacity suite. It measures the gateway, the worker, REST and MCP against a private fixture, so no
# search provider or web site gets any traffic.
#
#   loadline run searchbase --scenario core-mixed --profile smoke
#   loadline discover searchbase --scenario worker-static --instance-label vm-4vcpu-8gb
#
# With nothing set, it starts built-in stand-ins as local processes. LOADTEST_CHECKOUT builds the real services under
# Compose. LOADTEST_GATEWAY, or another service's URL, measures what is already running and starts nothing.
name: searchbase-core

report:
  schema: searchbase-load-report/v1
  params: [kind, target, payload, js_render]
  urls: false
  revision: "{{ env.LOADTEST_GIT_REVISION | default('') }}"
  stand_ins: "{{ env.LOADTEST_STAND_INS | default('') }}"

switches:
  # Naming a real worker is an error without the checkout that holds it.
  checkout:
    by: env.LOADTEST_WORKER_CONTEXT
    cases: {"": "{{ env.LOADTEST_CHECKOUT | default('') }}"}
    otherwise: "{{ env.LOADTEST_CHECKOUT }}" # the Searchbase checkout that holds LOADTEST_WORKER_CONTEXT
  worker_context:
    by: env.LOADTEST_WORKER_BACKEND
    cases:
      "": "{{ env.LOADTEST_WORKER_CONTEXT | default('./crawl-worker') }}"
      crawl4ai: ./crawl-worker
      lightpanda: ./lightpanda-worker
  worker_backend:
    by: switches.worker_context
    cases: {./crawl-worker: crawl4ai, ./lightpanda-worker: lightpanda, lightpanda-worker: lightpanda}
    otherwise: custom
  backend: {by: switches.checkout, cases: {"": ""}, otherwise: compose}
  gateway_build: {by: switches.checkout, cases: {"": ""}, otherwise: "{{ switches.checkout }}/search-gateway"}
  worker_build:
    by: switches.checkout
    cases: {"": ""}
    otherwise: "{{ switches.checkout }}/{{ switches.worker_context }}"
  stand_ins:
    by: switches.checkout
    cases: {"": "crawl-worker,search-gateway,search-gateway-isolated"}
    otherwise: ""
  cadvisor_image: {by: env.LOADTEST_CADVISOR_IMAGE, unset: "ghcr.io/google/cadvisor:v0.53.0"}
  node_exporter_image: {by: env.LOADTEST_NODE_EXPORTER_IMAGE, unset: "quay.io/prometheus/node-exporter:v1.10.2"}

stack:
  project: searchbase-loadtest
  backend: "{{ switches.backend }}"
  isolated: true
  bind: "{{ env.LOADTEST_BIND_ADDRESS | default('127.0.0.1') }}"
  image: "{{ env.LOADLINE_IMAGE | default('') }}"
  services:
    fixture:
      role: support
      command: [loadline, serve, fixture, --listen, "{{ stack.listen }}"]
      env:
        FIXTURE_PUBLIC_URL: "{{ services.fixture }}"
        FIXTURE_LATENCY: "{{ env.LOADTEST_FIXTURE_LATENCY | default('0ms') }}"
        FIXTURE_FAILURE_PERCENT: "{{ env.LOADTEST_FIXTURE_FAILURE_PERCENT | default('0') }}"
      port: 8081
      ready: {path: /healthz}
      url: "{{ env.LOADTEST_FIXTURE | default('') }}"
      inner_url: "{{ env.LOADTEST_FIXTURE_PUBLIC_URL | default('http://fixture:8081') }}"

    crawl-worker:
      stand_in: true
      # Chromium's sandbox does not start in most containers. This browser can reach only the fixture's pages.
      command:
        - loadline
        - serve
        - worker
        - --listen={{ stack.listen }}
        - --fixture={{ services.fixture }}
        - --renderer={{ env.LOADTEST_RENDERER | default('auto') }}
        - --no-sandbox
      compose:
        build: {context: "{{ switches.worker_build }}", dockerfile: Containerfile}
        # The fixture has a private address, which Lightpanda refuses unless told otherwise.
        environment: {LIGHTPANDA_WORKER_ALLOW_PRIVATE_NETWORKS: "true"}
      port: 8000
      # The Crawl4AI worker has no health route, so a worker is ready when it accepts a connection.
      ready: {timeout: 3m}
      cpus: "{{ env.LOADTEST_WORKER_CPUS | default('1.0') }}"
      memory: "{{ env.LOADTEST_WORKER_MEMORY | default('2g') }}"
      url: "{{ env.LOADTEST_WORKER | default('') }}"

    search-gateway:
      <<: &gateway
        stand_in: true
        command: [loadline, serve, gateway, --listen, "{{ stack.listen }}"]
        compose:
          build: {context: "{{ switches.gateway_build }}", dockerfile: Containerfile}
        port: 8080
        ready: {path: /api/v1/healthz}
        cpus: "{{ env.LOADTEST_GATEWAY_CPUS | default('1.0') }}"
        memory: "{{ env.LOADTEST_GATEWAY_MEMORY | default('512m') }}"
      env:
        <<: &provider
          # Searchbase's default provider is the real DuckDuckGo.
          SEARCHBASE_SEARCH_PROVIDER: ddgs
          SEARCHBASE_DDGS_PROVIDER_ADDRESS: "{{ services.fixture }}"
          SEARCHBASE_PORT: "{{ stack.port }}"
        SEARCHBASE_CRAWL_WORKER_ADDRESS: "{{ services.crawl-worker }}"
      publish: 18080
      url: "{{ env.LOADTEST_GATEWAY | default('') }}"

    # The gateway alone: the fixture's mock extractor takes the worker's place.
    search-gateway-isolated:
      <<: *gateway
      env:
        <<: *provider
        SEARCHBASE_CRAWL_WORKER_ADDRESS: "{{ services.fixture }}"
      url: "{{ env.LOADTEST_ISOLATED_GATEWAY | default('') }}"

    # The next three let a generator elsewhere observe this machine. The collector alone is given the Docker socket,
    # which a read-only mount does not make harmless.
    collector:
      role: support
      only: compose-up
      command: [loadline, serve, collector, --listen, "{{ stack.listen }}", --project, searchbase-loadtest]
      compose:
        user: "0"
        volumes: ["{{ env.LOADTEST_DOCKER_SOCKET | default('/var/run/docker.sock') }}:/var/run/docker.sock:ro"]
      port: 8082
      publish: 18082
      ready: {path: /healthz}

    cadvisor:
      role: support
      only: compose-up
      optional: true
      compose:
        image: "{{ switches.cadvisor_image }}"
        command: [--docker_only=true, --housekeeping_interval=5s]
        privileged: true
        volumes: ["/:/rootfs:ro", "/var/run:/var/run:ro", "/sys:/sys:ro", "/var/lib/docker:/var/lib/docker:ro"]
      publish: 18081
      ready: {path: /healthz}

    node-exporter:
      role: support
      only: compose-up
      optional: true
      compose:
        image: "{{ switches.node_exporter_image }}"
        command: [--path.rootfs=/host]
        pid: host
        volumes: ["/:/host:ro"]
      port: 9100
      publish: 19100
      ready: {path: /metrics}

    # The generator, inside the network: loadline stack run searchbase loadtest --scenario core-mixed
    loadtest:
      role: support
      only: job
      command: [loadline, run, searchbase, --output, /results]
      env:
        LOADTEST_GATEWAY: "{{ services.search-gateway }}"
        LOADTEST_ISOLATED_GATEWAY: "{{ services.search-gateway-isolated }}"
        LOADTEST_WORKER: "{{ services.crawl-worker }}"
        LOADTEST_FIXTURE: "{{ services.fixture }}"
        LOADTEST_DOCKER_METRICS: "{{ services.collector }}/docker-metrics"
        LOADTEST_CADVISOR: "{{ env.LOADTEST_CADVISOR | default('') }}"
        LOADTEST_NODE_EXPORTER: "{{ env.LOADTEST_NODE_EXPORTER | default('') }}"
        LOADTEST_GIT_REVISION: "{{ env.LOADTEST_GIT_REVISION | default('') }}"
        LOADTEST_STAND_INS: "{{ switches.stand_ins }}"
        LOADTEST_CO_LOCATED: "true"
      compose:
        user: "{{ env.LOADTEST_UID | default('1000') }}:{{ env.LOADTEST_GID | default('1000') }}"
        volumes:
          # Were Docker to create the directory, it would belong to root.
          - type: bind
            source: "{{ env.LOADTEST_RESULTS | default('./loadline-results') }}"
            target: /results
            bind: {create_host_path: false}

observe:
  cadvisor: "{{ env.LOADTEST_CADVISOR | default('') }}"
  collector: "{{ env.LOADTEST_DOCKER_METRICS | default('') }}"
  node_exporter: "{{ env.LOADTEST_NODE_EXPORTER | default('') }}"
  co_located: "{{ env.LOADTEST_CO_LOCATED | default('') }}"

matrix:
  service: crawl-worker
  gateway: search-gateway
  backend: "{{ switches.worker_backend }}"
  scenarios: [worker-static, worker-javascript, core-rest-fetch-javascript]

timeout: 35s
load: {interval: 5s}
profiles:
  smoke: {duration: 15s}
  fixed: {duration: 15s}
  discover: {warmup: 30s, stage_duration: 60s, cooldown: 5s}
  soak: {duration: 30m}

slo: {errors: 1%}
rules:
  relative_latency: {factor: 2, margin: 5ms}
  each_operation: false
  memory_growth: false
  cpu: 85%
  memory: 85%
  host_memory: 85%
  throttling: 5%

params:
  # Where an operation goes, and the name that reports give that place.
  base: "{{ targets.search-gateway }}"
  target: gateway
  # small, medium or large.
  payload: small
  js_render: false
  suffix: ""
  # Every text of the fixture's holds this.
  marker: Loadline fixture text

operations:
  rest-search:
    params: {kind: rest-search}
    http:
      url: "{{ params.base }}/api/v1/search"
      json: &query {query: "load-test-query-{{ params.payload }}", limit: 3}
    check:
      json: {"$[2].snippet": &marked {contains: "{{ params.marker }}"}}

  rest-fetch:
    params: {kind: rest-fetch}
    <<: &rest-fetch
      http:
        url: "{{ params.base }}/api/v1/fetch"
        json: &page
          url: "{{ services.fixture }}/site/{{ params.payload }}{{ params.suffix }}"
          js_render: "{{ params.js_render }}"
      check:
        json: {"$.markdown": *marked}

  rest-fetch-js:
    <<: *rest-fetch
    params:
      kind: rest-fetch
      # The page holds this marker only once its script has run.
      <<: &javascript {js_render: true, suffix: -js, marker: Rendered by script, needs_browser: true}
    # Only the stand-in answers this way, so a real worker is never skipped.
    skip: &no-browser
      reason: the stand-in worker has no browser; install Chromium, or set LOADLINE_IMAGE to an image that has it
      enabled: "{{ params.needs_browser }}"
      if: {http: "{{ targets.crawl-worker }}/healthz", check: {json: {"$.renderer": false}}}

  worker-fetch:
    params:
      kind: worker-fetch
      <<: &at-worker {base: "{{ targets.crawl-worker }}", target: worker}
    <<: &worker-fetch
      http: {url: "{{ params.base }}/extract", json: *page}
      check:
        json:
          # A worker that fails to extract still answers 200.
          "$.success": {equals: true, class: extract_failure}
          "$.markdown": *marked

  worker-fetch-js:
    <<: *worker-fetch
    params: {kind: worker-fetch, <<: [*at-worker, *javascript]}
    skip: *no-browser

  # Each MCP call opens a session of its own, so its latency holds the handshake.
  mcp-http-search:
    params: {kind: mcp-http-search}
    mcp:
      <<: &streamable
        url: "{{ params.base }}/mcp/http"
        transport: http
        protocol_version: "2025-03-26"
        sessions: per-call
      tool: web_search
      arguments: *query
    check: &tool-result
      json: {"$.content[0].text": *marked}

  mcp-http-fetch:
    params: {kind: mcp-http-fetch}
    mcp: &http-fetch {<<: *streamable, tool: fetch_url, arguments: *page}
    check: *tool-result

  mcp-http-fetch-js:
    params: {kind: mcp-http-fetch, <<: *javascript}
    mcp: *http-fetch
    check: *tool-result
    skip: *no-browser

  mcp-sse-idle:
    params: {kind: mcp-sse-search}
    mcp: &legacy
      url: "{{ params.base }}/mcp/sse"
      transport: sse
      protocol_version: "2025-03-26"
      sessions: per-call

  mcp-sse-search:
    params: {kind: mcp-sse-search}
    mcp: {<<: *legacy, tool: web_search, arguments: *query}
    check: *tool-result

  mcp-sse-fetch:
    params: {kind: mcp-sse-fetch}
    mcp: &sse-fetch {<<: *legacy, tool: fetch_url, arguments: *page}
    check: *tool-result

  mcp-sse-fetch-js:
    params: {kind: mcp-sse-fetch, <<: *javascript}
    mcp: *sse-fetch
    check: *tool-result
    skip: *no-browser

  # These four prove that the generator sees each kind of failure for what it is.
  fixture-status:
    params:
      kind: fixture-status
      <<: &at-fixture {base: "{{ targets.fixture }}", target: fixture}
    http: "{{ params.base }}/failure/status"
    expect_failure: http_503
    must_fail: true

  fixture-invalid-json:
    params: {kind: fixture-invalid-json, <<: *at-fixture}
    http: "{{ params.base }}/failure/invalid-json"
    check:
      json: {"$": {exists: true}}
    expect_failure: invalid_json
    must_fail: true

  fixture-timeout:
    params: {kind: fixture-timeout, <<: *at-fixture}
    http: "{{ params.base }}/failure/timeout"
    timeout: 250ms
    expect_failure: timeout
    must_fail: true

  fixture-disconnect:
    params: {kind: fixture-disconnect, <<: *at-fixture}
    http: "{{ params.base }}/failure/disconnect"
    # Which one depends on whether the connection had been used before.
    expect_failure: [connection_closed, stale_connection]
    must_fail: true

default_scenario: gateway-rest-search

groups:
  all:
    - gateway-rest-search
    - gateway-rest-fetch-isolated
    - worker-static
    - worker-javascript
    - core-mcp-http-search
    - core-mcp-sse-active
    - core-mcp-sse-idle
    - core-mcp-http-fetch
    - core-rest-fetch-static
    - core-rest-fetch-javascript
    - core-mixed
  diagnostics: [payload-sweep, controlled-failure]

# A smoke test runs at `start_rate`. A discovery doubles from there, and reports a lower bound if it reaches `max_rate`.
scenarios:
  gateway-rest-search:
    mix: {rest-search: 1}
    load: {start_rate: 10, max_rate: 640}

  gateway-rest-fetch-isolated:
    mix: {rest-fetch: 1}
    params: {payload: medium, base: "{{ targets.search-gateway-isolated }}", target: isolated-gateway}
    load: {start_rate: 10, max_rate: 640}

  worker-static:
    mix: {worker-fetch: 1}
    params: {payload: medium}
    load: {start_rate: 0.5, max_rate: 32}

  worker-javascript:
    mix: {worker-fetch-js: 1}
    params: {payload: medium}
    load: {start_rate: 0.25, max_rate: 32}

  core-mcp-http-search:
    mix: {mcp-http-search: 1}
    load: {start_rate: 5, max_rate: 320}

  core-mcp-sse-active:
    mix: {mcp-sse-search: 1}
    load: {start_rate: 5, max_rate: 320}

  # These rates are counts of open sessions.
  core-mcp-sse-idle:
    mix: {mcp-sse-idle: 1}
    idle: true
    load: {start_rate: 100, max_rate: 1600}

  core-mcp-http-fetch:
    mix: {mcp-http-fetch: 1}
    params: {payload: medium}
    load: {start_rate: 0.5, max_rate: 32}

  core-rest-fetch-static:
    mix: {rest-fetch: 1}
    params: {payload: medium}
    load: {start_rate: 0.5, max_rate: 32}

  core-rest-fetch-javascript:
    mix: {rest-fetch-js: 1}
    params: {payload: medium}
    load: {start_rate: 0.25, max_rate: 16}

  # A starting point. Give it your production mix before you size anything on it.
  core-mixed:
    mix:
      rest-search: 40
      mcp-http-search: 30
      rest-fetch: {weight: 25, params: {payload: medium}}
      rest-fetch-js: {weight: 5, params: {payload: medium}}
    load: {start_rate: 1, max_rate: 64}

  payload-sweep:
    mix: {rest-search: 1, rest-fetch: 1, rest-fetch-js: 1}
    sweep:
      payload: [small, medium, large]
      operation: [rest-search, rest-fetch, rest-fetch-js]
    stage_name: "sweep-{{ params.kind }}-{{ params.payload }}{{ params.suffix }}"
    load: {start_rate: 1, max_rate: 1, warmup: 15s}

  controlled-failure:
    mix: {fixture-status: 1, fixture-invalid-json: 1, fixture-timeout: 1, fixture-disconnect: 1}
    sizing: false
    load: {start_rate: 1, max_rate: 1}
