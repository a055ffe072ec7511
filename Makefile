# Every target sets up what it needs. PYTHON must be 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet $(PIP_OPTIONS) --constraint constraints.txt --editable

.PHONY: covertype development test lint acceptance bounds benchmark docs wheel

covertype: $(VENV)/.core
	$(BIN)/dask-submit --workers 2 jobs/covertype.py $(ARGS)

development: $(VENV)/.development $(VENV)/.docs

test: $(VENV)/.development
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: $(VENV)/.development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

acceptance: bounds
	.ci/network-tools
	$(BIN)/pytest -m acceptance --timeout 1800 $(ARGS)

# Kernels do not check their indices, except here.
bounds: $(VENV)/.development
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR="$(CURDIR)/build/checked-kernels" \
		$(BIN)/pytest -m "kernels and not acceptance" --timeout 900

benchmark: $(VENV)/.benchmark
	$(BIN)/python benchmarks/run.py $(ARGS)

wheel: $(VENV)/.development
	$(BIN)/python deploy/build_wheel.py $(ARGS)

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict $(ARGS)

$(VENV)/.core: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Set PYTHON to Python 3.11 or later.")'
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) '.[report]'
	touch $@

$(VENV)/.development: $(VENV)/.core
	$(INSTALL) '.[test,lint]' --no-compile
	touch $@

$(VENV)/.benchmark: $(VENV)/.development
	$(INSTALL) '.[benchmark]'
	touch $@

$(VENV)/.docs: $(VENV)/.core
	$(INSTALL) '.[docs]' --no-compile
	touch $@
