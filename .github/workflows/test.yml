name: test
on: [push, pull_request]
permissions:
  contents: read

jobs:
  # Everything, with real brokers and a browser.
  debian:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    container:
      image: node:${{ matrix.node }}-bookworm
      options: --init
    strategy:
      fail-fast: false
      matrix:
        node: [20, 22, 24]
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/run

  # What needs neither a broker nor a POSIX signal.
  portable:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: npm ci
      - run: npm start
      - run: npx mocha test/protocol test/fuzz test/client test/types test/imports.test.js
      - if: runner.os == 'macOS'
        run: npx mocha test/features test/faults
