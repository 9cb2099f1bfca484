name: CI
on: [push, pull_request]
permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v3
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
      # .ci/run is for Debian, and its tests need the host's namespaces and the right to mount.
      - name: .ci/run
        run: >-
          docker run --rm --privileged --pid=host --network=host --workdir /src --volume "$PWD:/src"
          --volume "$RUNNER_TEMP/bin/micromamba:/usr/local/bin/micromamba:ro" rust:1.100-bookworm
          bash -c 'git config --global safe.directory "*" && rustup component add clippy rustfmt &&
          rustup target add aarch64-unknown-linux-gnu && .ci/run'
