# yaml-language-server: $schema=../docs/plan.schema.json
# MCP tool calls and idle sessions, against the built-in gateway:
#   loadline serve fixture & loadline serve gateway &
#   loadline discover examples/mcp.yaml --scenario calls
name: mcp
targets:
  gateway: "{{ env.GATEWAY | default('http://127.0.0.1:8080') }}"
operations:
  search:
    mcp:
      url: "{{ targets.gateway }}/mcp/http"
      tool: web_search
      arguments: {query: "topic {{ random(1, 1000) }}", limit: 3}
    check: {json: {"$.content[0].type": text}}
  session:
    mcp: {url: "{{ targets.gateway }}/mcp/sse", transport: sse}
scenarios:
  calls:
    mix: {search: 1}
    slo: {p95: 500ms}
  # Rates are counts of open sessions here.
  idle:
    mix: {session: 1}
    idle: true
