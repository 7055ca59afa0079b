PYTHON ?= python3
BIN := .venv/bin
PLATFORM := linux/$(if $(filter aarch64 arm64,$(shell uname -m)),arm64,amd64)

# One worker for each core: with less than a core, a head can miss the 30 s that Ray gives it to start.
WORKERS ?= logical
PYTEST := $(BIN)/pytest -n $(WORKERS) --maxprocesses 4 --dist loadgroup --no-loadscope-reorder

# The tests start the CLI many times, and without bytecode each start would compile it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test lint test-slow torch benchmark benchmark-torch ray-versions schema layer-format

# A mirror drops a file once it is superseded; --repair re-locks those pins alone, and names them.
demo: .venv/ready
	$(BIN)/imagebuild lock ray-serve --repair --platform $(PLATFORM)
	$(BIN)/imagebuild build ray-serve --platform $(PLATFORM)
	$(BIN)/imagebuild verify ray-serve --platform $(PLATFORM)

quick: lint
	$(PYTEST) -m "not engine and not online and not slow"

test: .venv/ready
	$(PYTEST)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-slow: .venv/ready
	$(PYTEST) -m slow

# About 4 GB of downloads and 25 GB of disk. On a GPU machine: make torch VERIFY="--require gpu"
torch: .venv/ready
	$(BIN)/imagebuild lock ray-torch-cuda --repair
	$(BIN)/imagebuild build ray-torch-cuda
	$(BIN)/imagebuild verify ray-torch-cuda $(VERIFY)

# For some rows only, once: make benchmark BENCHMARK="--runs 1 --only change first-task"
benchmark: .venv/ready
	$(BIN)/python -m benchmarks serve $(BENCHMARK)

benchmark-torch: .venv/ready
	$(BIN)/python -m benchmarks torch $(BENCHMARK)

# For some releases only: make ray-versions SWEEP="2.9.3 newest"
ray-versions: .venv/ready
	$(BIN)/python scripts/ray_versions.py $(SWEEP)

schema: .venv/ready
	$(BIN)/python scripts/spec_reference.py

layer-format: .venv/ready
	$(BIN)/python -m tests.released.layer_format

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
