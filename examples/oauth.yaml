# yaml-language-server: $schema=../docs/plan.schema.json
# An API behind OAuth client credentials. One token serves every request, and is renewed before it expires.
targets:
  api:
    url: "{{ env.API | default('http://127.0.0.1:8080') }}"
    auth:
      oauth:
        token_url: "{{ targets.api }}/token"
        client_id: loadline
        client_secret: "{{ env.CLIENT_SECRET }}"
operations:
  account:
    http: "{{ targets.api }}/accounts/{{ sequence() }}"
