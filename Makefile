PYTHON ?= python3
MODEL ?= zoo:cem
BIN := .venv/bin
# On Linux, PyPI's torch brings CUDA whether or not there is a GPU.
TORCH_INDEX ?= $(shell [ "$$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1 && echo https://download.pytorch.org/whl/cpu)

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
	@if [ -n "$(TORCH_INDEX)" ] && ! $(BIN)/python -c 'import torch' 2>/dev/null; then \
	  $(BIN)/pip install --retries 1 --timeout 10 --no-deps --index-url $(TORCH_INDEX) "$$(grep ^torch requirements.txt)" \
	  || echo "$(TORCH_INDEX) gave no torch. Taking the default build, which on Linux brings gigabytes of CUDA."; fi
	@$(BIN)/pip install --no-warn-conflicts -r requirements.txt
	@$(BIN)/pip install --quiet --no-deps parlai==1.7.2 --editable .
	@touch $@

.venv/installed-dev: .venv/installed requirements-dev.txt
	@$(BIN)/pip install --quiet --no-warn-conflicts -r requirements-dev.txt
	@touch $@
