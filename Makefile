PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt

.PHONY: demo test lint setup pins

demo: .venv/has-probe
	$(BIN)/qualm demo $(ARGS)

# One thread for each worker: the workers already fill the cores.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --timeout 600 $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/has-dev

# Rewrites constraints.txt from what .venv holds.
pins:
	echo '# The versions that development and CI use. `make pins` writes this file.' > .venv/pins
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+.*//' >> .venv/pins
	mv .venv/pins constraints.txt

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[$*]'
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Qualm needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
