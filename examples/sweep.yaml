# yaml-language-server: $schema=../docs/plan.schema.json
# Two diagnostics: how latency grows with the page size, and whether a missing page is refused cleanly.
targets:
  api: "{{ env.API | default('http://127.0.0.1:8080') }}"
params: {limit: 10}
operations:
  search:
    http: {url: "{{ targets.api }}/search", query: {q: shoes, limit: "{{ params.limit }}"}}
  missing:
    http: "{{ targets.api }}/no-such-page"
    expect_failure: http_404
scenarios:
  page-sizes:
    mix: {search: 1}
    sweep: {limit: [10, 100, 1000]}
  not-found:
    mix: {missing: 1}
    sizing: false
