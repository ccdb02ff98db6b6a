name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    # The suites want Debian, the rights to run containerd, and a /tmp that is not an overlay.
    container:
      image: golang:1.26-bookworm
      options: --privileged --init --volume /tmp
    steps:
    - uses: actions/checkout@v4
      with:
        persist-credentials: false
        fetch-depth: 0 # make test-upgrade builds the last release.
    - uses: actions/cache@v4
      with:
        path: |
          ~/.cache
          /go/pkg/mod
        key: go-${{ hashFiles('go.sum', 'tools/go.sum', 'Makefile') }}
    # The checkout belongs to the runner's user, and the job runs as root.
    - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
    - run: .ci/run
