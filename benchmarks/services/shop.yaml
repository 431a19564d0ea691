targets:
  api: {url: "{{ env.SERVICE_URL }}", auth: {bearer: "{{ users.token }}"}}
data:
  users: {file: users.csv}
operations:
  login:
    http:
      url: "{{ targets.api }}/token"
      auth: none
      form: {username: "{{ users.name }}", password: "{{ users.password }}"}
  browse:
    steps:
      - {name: list, http: "{{ targets.api }}/items", capture: {item: "$[0].id"}, think: 1s..3s}
      - {name: show, http: "{{ targets.api }}/items/{{ item }}", think: 2s..5s}
      - {name: list-all, http: "{{ targets.api }}/items?limit=50"}
  export:
    steps:
      - {name: list, http: "{{ targets.api }}/items", capture: {item: "$[0].id"}, think: 1s..3s}
      - name: order
        http: {url: "{{ targets.api }}/exports", json: {item: "{{ item }}"}}
        capture: {export: $.id}
        think: 1s
      - {name: ask, http: "{{ targets.api }}/exports/{{ export }}", think: 1s}
      - {name: ask-again, http: "{{ targets.api }}/exports/{{ export }}", think: 1s}
      - {name: fetch, http: "{{ targets.api }}/exports/{{ export }}", check: {json: {$.done: true}}}
      - {name: delete, http: {method: DELETE, url: "{{ targets.api }}/exports/{{ export }}"}}
scenarios:
  shopping:
    mix: {browse: 78, export: 20, login: 2}
    load: {arrivals: poisson}
    slo: {p95: 500ms}
