# Each target sets up what it needs in its own environment, and needs only Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The release that the tests are pinned to. The library takes any from 2.6 on.
TORCH ?= torch==2.13.0

.PHONY: demo test lint bench

demo: $(VENV)/.base
	$(BIN)/beliefkit demo

test: $(VENV)/.test
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist loadfile

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	for name in gaussian_filters particle_filters discrete waiting; do $(BIN)/python benchmarks/$$name.py || exit; done

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q "pip>=25.1"
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.test: $(VENV)/.base
	$(BIN)/pip install -q "$(TORCH)" -e ".[neural,space,explore]" --group test --group lint
	touch $@

# `particles` pins an old NumPy that it does not need.
$(VENV)/.bench: $(VENV)/.test
	$(BIN)/pip install -q --group bench
	$(BIN)/pip install -q --no-deps particles
	touch $@
