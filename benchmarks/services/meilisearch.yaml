data:
  queries: {file: queries.csv}
operations:
  search:
    http: {url: "{{ env.SERVICE_URL }}/indexes/books/search", json: {q: "{{ queries.text }}"}}
