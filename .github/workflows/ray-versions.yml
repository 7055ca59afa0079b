# Verifies a plain spec on each swept Ray release with today's packages, and searches for what broke one.
name: Ray versions

on:
  schedule:
    - cron: "17 2 * * 1"
  workflow_dispatch:

permissions: {}

concurrency:
  group: ray-versions

defaults:
  run:
    shell: bash

jobs:
  list:
    name: List the releases
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
    outputs:
      rays: ${{ steps.list.outputs.rays }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: List the releases
        id: list
        run: |
          make .venv/ready
          rays=$(.venv/bin/python scripts/ray_versions.py --list)
          echo "rays=$rays" >> "$GITHUB_OUTPUT"

  # New releases of packages run here, so this job can write nothing.
  sweep:
    name: Ray ${{ matrix.ray }}
    needs: list
    strategy:
      fail-fast: false
      matrix:
        ray: ${{ fromJSON(needs.list.outputs.rays) }}
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    permissions:
      contents: read
    env:
      RAY: ${{ matrix.ray }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Lock, build, verify and search
        run: make --silent ray-versions SWEEP="$RAY" | tee "$RUNNER_TEMP/sweep.txt"
      - name: Show the result and the draft rows
        if: ${{ !cancelled() }}
        run: sed 's/^/    /' "$RUNNER_TEMP/sweep.txt" >> "$GITHUB_STEP_SUMMARY"
      - name: Keep the lock, the reports and Ray's logs
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ray-${{ matrix.ray }}
          path: |
            build/ray-versions
            docs/ray-versions.md
