targets:
  gitea: {url: "{{ env.SERVICE_URL }}", auth: {bearer: "{{ env.GITEA_TOKEN }}"}}
operations:
  repository: {http: "{{ targets.gitea }}/api/v1/repos/bench/notes"}
  issues: {http: "{{ targets.gitea }}/api/v1/repos/bench/notes/issues?limit=10"}
  issue: {http: "{{ targets.gitea }}/api/v1/repos/bench/notes/issues/{{ random(1, 50) }}"}
scenarios:
  reading:
    mix: {issue: 6, repository: 3, issues: 1}
