PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
# pip compiles on one core. Some packages ship files that are no valid Python, which is no matter.
COMPILE := $(BIN)/python -m compileall -qq -j 0 -x '/tests?/' $(VENV)/lib || true
PYTEST := $(BIN)/pytest -n auto --dist loadgroup

.PHONY: gate test lint conformance gpu bench mutants setup

gate: setup
	$(BIN)/pipeproof gate

test: setup
	$(PYTEST) tests

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A framework that is missing is a failure here. 1 is all of them, with their older releases.
FRAMEWORKS ?= 1
MARKERS ?= not gpu
conformance: setup
	PIPEPROOF_REQUIRE_FRAMEWORKS=$(FRAMEWORKS) $(PYTEST) conformance -m "$(MARKERS)"

# With the Python at hand, and no network. WHEELS is a folder with the packages that it lacks.
REPORT ?= build/gpu-report.md
gpu:
	@$(PYTHON) -m conformance.gpu --report "$(REPORT)" $(if $(WHEELS),--wheels "$(WHEELS)") $(GPU_OPTIONS)

BENCHMARKS ?= check calls scripts compare prove sources races modes gate pages tolerances
bench: setup
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit; done

mutants: setup
	$(BIN)/python -m benchmarks.mutants
	$(BIN)/python -m benchmarks.model_mutants
	$(BIN)/python -m benchmarks.source_mutants
	$(BIN)/python -m benchmarks.lifter
	$(BIN)/python -m benchmarks.random_scripts
	$(BIN)/python -m benchmarks.loop_mutants
	$(BIN)/python -m benchmarks.code_mutants check --sample 700
	$(BIN)/python -m benchmarks.code_mutants prove --sample 100

setup: $(VENV)/.dev $(VENV)/.frameworks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@

# Only the schedule code of Megatron and DeepSpeed is loaded, so their dependencies stay out.
$(VENV)/.frameworks: $(VENV)/.dev
	$(INSTALL) paddlepaddle
	$(INSTALL) --no-deps megatron-core
	DS_BUILD_OPS=0 $(INSTALL) --no-deps --no-build-isolation deepspeed
	$(COMPILE)
	touch $@
