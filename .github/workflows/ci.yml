name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", cc: gcc }
          - { python: "3.11", cc: clang }
          - { python: "3.15", cc: gcc }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install Clang and the AArch64 tools
        run: |
          sudo apt-get update
          sudo apt-get install -y clang libomp-dev gcc-aarch64-linux-gnu qemu-user
      - run: .ci/run
        env:
          CC: ${{ matrix.cc }}
