name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      # The system tests need captures that are not in this repository; see docs/testing.md.
      - run: .ci/run linters tests

  package:
    strategy:
      matrix:
        include:
          - { arch: x86_64, runner: ubuntu-24.04 }
          - { arch: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: scripts/package ${{ matrix.arch }}
      - run: sudo apt-get install -y ./target/packages/*.deb && cd / && xpulse snapshot --demo
      - uses: actions/upload-artifact@v4
        with:
          name: xpulse-${{ matrix.arch }}
          path: target/packages
