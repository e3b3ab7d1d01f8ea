# Each target sets up what it needs in .venv, and does so again when pyproject.toml changes.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: lab test lint

lab: .venv/installed-lab
	$(BIN)/oplab lab $(ARGS)

test: .venv/installed-test
	$(BIN)/pytest --numprocesses=logical --maxprocesses=4 --dist=worksteal $(ARGS)

lint: .venv/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed-lab: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

.venv/installed-test .venv/installed-lint: .venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[$*]'
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("oplab needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
