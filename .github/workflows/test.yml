name: test

on: [push, pull_request]

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      # Debian, for the guests' stock kernel; privileged, for network namespaces and io_uring.
      image: rust:1-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v4
      - run: ci/test
