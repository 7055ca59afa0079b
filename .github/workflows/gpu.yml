# Builds ray-torch-cuda and verifies it on a real GPU.
name: Verify on a GPU

# No pull requests: a self-hosted runner must not run strangers' code.
on:
  push:
    branches: [main, master]
    paths:
      - images/ray-torch-cuda.*
      - images/ray-torch-cuda.checks/**
      - lockfiles/ray-torch-cuda/**
      - builder/stages/verify/**
      - .github/workflows/gpu.yml
  workflow_dispatch:

permissions: {}

concurrency:
  group: gpu

defaults:
  run:
    shell: bash

jobs:
  verify:
    name: Verify ray-torch-cuda
    # The label of an amd64 runner with a GPU, Docker, the NVIDIA container toolkit and Python 3.11 or newer.
    if: vars.GPU_RUNNER != ''
    runs-on: ${{ vars.GPU_RUNNER }}
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Build and verify
        run: make torch VERIFY="--require gpu"
      - name: Keep Ray's logs
        if: failure()
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ray-logs
          path: build/logs
          if-no-files-found: ignore
