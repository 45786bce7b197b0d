name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  RUSTUP_TOOLCHAIN: 1.100.1

jobs:
  # The tests' guest is made from apt's packages, which a Mac cannot fetch.
  arm-guest:
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - run: SHOAL_CACHE="$RUNNER_TEMP" SHOAL_GUEST="$PWD/guest" tests/guest/build
      - uses: actions/upload-artifact@v4
        with:
          name: arm-guest
          path: guest
          retention-days: 1

  test-and-package:
    needs: arm-guest
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version: "1.27"
          cache: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - uses: actions/setup-node@v5
        with:
          node-version: 26
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - name: Let tests make network namespaces
        if: runner.os == 'Linux'
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends nftables qemu-system-x86 qemu-utils
      - uses: actions/download-artifact@v5
        if: runner.os == 'macOS'
        with:
          name: arm-guest
          path: ~/.cache/shoal/guest
      - run: ./x package
      - run: ./x package arm64
        if: runner.os == 'Linux'
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ matrix.os }}
          path: target/package
          if-no-files-found: error
      - run: ./x test
