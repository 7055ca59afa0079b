# Runs the tests that are too long for each pull request.
name: Slow tests

on:
  schedule:
    - cron: "41 1 * * *"
  workflow_dispatch:

permissions: {}

concurrency:
  group: slow-tests

jobs:
  test:
    name: Run the slow tests
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Run make test-slow
        run: .ci/run slow
