# The Searchbase suite under its usual task names. See docs/searchbase.md.
version: "3"

vars:
  # The command that runs Loadline. Give LOADLINE=loadline to use an installed one.
  LOADLINE: '{{.LOADLINE | default "cargo run --release --quiet --package loadline --"}}'
  RESULTS: '{{.RESULTS | default "./loadtest/results"}}'

tasks:
  loadtest:run:
    desc: Run a scenario on a fresh stack (SCENARIO, PROFILE, INSTANCE_LABEL, STAGE_DURATION, RATE, STACK)
    cmds:
      - task: generator
        vars: {NAMES: '{{.SCENARIO | default "gateway-rest-search"}}'}

  loadtest:suite:
    desc: Run the eleven sizing scenarios
    cmds:
      - task: generator
        vars: {NAMES: all}

  loadtest:diagnostics:
    desc: Run the payload sweep and the controlled failures
    cmds:
      - task: generator
        vars: {NAMES: diagnostics, PROFILE: smoke}

  loadtest:container:
    desc: Like loadtest:run, under Compose, with the generator in a container beside the services
    cmds:
      - mkdir -p {{shellQuote .RESULTS}}
      - task: generator
        vars: {NAMES: '{{.SCENARIO | default "gateway-rest-search"}}', IN_CONTAINER: true}

  loadtest:up:
    desc: Start the stack and its observers, for a generator on another machine
    cmd: '{{.LOADLINE}} stack up searchbase --stack {{.STACK | default "compose" | shellQuote}}'

  loadtest:down:
    desc: Remove the stack, also after an interrupted run
    cmd: "{{.LOADLINE}} stack down searchbase"

  loadtest:compare:
    desc: Show reports side by side (task loadtest:compare -- FIRST SECOND)
    cmd: "{{.LOADLINE}} compare {{.CLI_ARGS}}"

  loadtest:matrix:
    desc: Discover the capacity over a grid of worker CPU and memory limits (task loadtest:matrix -- --dry-run)
    env: &environment
      LOADTEST_GIT_REVISION:
        sh: test -z "$LOADTEST_CHECKOUT" || git -C "$LOADTEST_CHECKOUT" rev-parse HEAD 2>/dev/null || true
      LOADTEST_RESULTS: "{{.RESULTS}}"
      LOADTEST_UID: {sh: id -u}
      LOADTEST_GID: {sh: id -g}
    cmd: "{{.LOADLINE}} matrix searchbase --output {{shellQuote .RESULTS}} {{.CLI_ARGS}}"

  generator:
    internal: true
    env: *environment
    cmd: >-
      {{.LOADLINE}}
      {{- if .IN_CONTAINER}} stack run searchbase loadtest
      {{- else}} run searchbase --output {{shellQuote .RESULTS}}{{with .STACK}} --stack {{shellQuote .}}{{end}}{{end}}
      --scenario {{shellQuote .NAMES}} --profile {{.PROFILE | default "smoke" | shellQuote}}
      {{- with .INSTANCE_LABEL}} --instance-label {{shellQuote .}}{{end}}
      {{- with .STAGE_DURATION}} --stage-duration {{shellQuote .}}{{end}}
      {{- with .RATE}} --rate {{shellQuote .}}{{end}}
      {{.CLI_ARGS}}
