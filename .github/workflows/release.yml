# A tag such as v1.2.3 builds every package, and attaches them to a draft release. Publishing it is left to a person.
name: Release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      image: rust:1.100-bookworm
      # mmdebstrap and buildah mount.
      options: --privileged
    steps:
      - uses: actions/checkout@v7
      - uses: azure/setup-helm@v5
      - name: Install the tools
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends buildah libc6-arm64-cross mmdebstrap python3-venv qemu-user-static rpm
          rustup target add aarch64-unknown-linux-gnu
          python3 -m venv /opt/python
          /opt/python/bin/pip install --requirement packaging/requirements.txt
          echo /opt/python/bin >>"$GITHUB_PATH"
      - run: packaging/build.sh x86_64 aarch64
      - run: packaging/image.sh dist/*.deb
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: test -f "dist/gpuwatch-${GITHUB_REF_NAME#v}.oci.tar"
      - run: sha256sum -- * >../SHA256SUMS && mv ../SHA256SUMS .
        working-directory: dist
      - uses: actions/upload-artifact@v7
        with:
          name: dist
          path: dist

  try:
    needs: build
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
      - id: wheel
        run: echo "path=$(echo dist/*"$(uname -m)".whl)" >>"$GITHUB_OUTPUT"
      - id: gpuwatch
        uses: ./
        with:
          wheel: ${{ steps.wheel.outputs.path }}
          run: gpuwatch explain 79
      - run: test "$VERDICT" = clean
        env:
          VERDICT: ${{ steps.gpuwatch.outputs.verdict }}

  draft:
    needs: try
    if: github.ref_type == 'tag'
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --notes "See CHANGELOG.md."
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
