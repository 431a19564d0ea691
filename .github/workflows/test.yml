name: Test

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      # The oldest Rust that Cargo.toml allows.
      - run: rustup default "$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)"
      - run: cargo test --locked --workspace

  # Many tests read /proc, so macOS is held only to building and running.
  macos:
    runs-on: macos-15
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      - run: rustup default stable && rustup update stable
      - run: cargo run --locked --package loadline -- audit cronlite

  # Linters and real services. The script installs Debian's packages, so it runs in Debian, beside the runner's Docker.
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
      - run: |
          docker run --rm --privileged --network host --pid host --cgroupns host --workdir "$PWD" \
            --volume "$PWD:$PWD" --volume /tmp:/tmp --volume /var/run/docker.sock:/var/run/docker.sock \
            --volume "$MAMBA_EXE:/usr/local/bin/micromamba" rust:1-trixie bash -ec '
              apt-get update --quiet
              apt-get install --quiet --yes --no-install-recommends docker-buildx docker-cli python3-venv
              rustup component add clippy rustfmt
              .ci/run'
