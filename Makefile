PYTHON ?= python3
MODEL ?= zoo:cem
BIN := .venv/bin

.PHONY: setup chat test lint

setup: .venv/installed

chat: .venv/installed
	@PYTHONWARNINGS="ignore:pkg_resources is deprecated" $(BIN)/parlai interactive -mf $(MODEL)

test: .venv/installed-dev
	$(BIN)/pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: requirements.txt pyproject.toml setup.py
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: set PYTHON=." if sys.version_info < (3, 11) else 0)'
	@echo "Installing into .venv. This takes a few minutes, once."
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --no-warn-conflicts -r requirements.txt
	@$(BIN)/pip install --quiet --no-deps parlai==1.7.2 --editable .
	@touch $@

.venv/installed-dev: .venv/installed requirements-dev.txt
	@$(BIN)/pip install --quiet --no-warn-conflicts -r requirements-dev.txt
	@touch $@
