PYTHON ?= python3
BIN := .venv/bin
PLATFORM := linux/$(if $(filter aarch64 arm64,$(shell uname -m)),arm64,amd64)

.PHONY: demo test lint test-slow torch benchmark benchmark-torch ray-versions schema

# A mirror drops a file once it is superseded; --repair re-locks those pins alone, and names them.
demo: .venv/ready
	$(BIN)/imagebuild lock ray-serve --repair --platform $(PLATFORM)
	$(BIN)/imagebuild build ray-serve --platform $(PLATFORM)
	$(BIN)/imagebuild verify ray-serve --platform $(PLATFORM)

test: .venv/ready
	$(BIN)/pytest

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-slow: .venv/ready
	$(BIN)/pytest -m slow

# About 4 GB of downloads and 25 GB of disk. On a GPU machine: make torch VERIFY="--require gpu"
torch: .venv/ready
	$(BIN)/imagebuild lock ray-torch-cuda --repair
	$(BIN)/imagebuild build ray-torch-cuda
	$(BIN)/imagebuild verify ray-torch-cuda $(VERIFY)

benchmark: .venv/ready
	$(BIN)/python -m benchmarks serve

benchmark-torch: .venv/ready
	$(BIN)/python -m benchmarks torch

ray-versions: .venv/ready
	$(BIN)/python scripts/ray_versions.py

schema: .venv/ready
	$(BIN)/python scripts/spec_reference.py

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
