PYTHON ?= python3
# `make run EXTRA=gpu` on a fresh clone installs FAISS for a GPU.
EXTRA ?= cpu
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: run test test-full lint

run: .venv/installed
	$(BIN)/python programs/hotpotqa.py $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest -m "not slow"

test-full: .venv/installed-dev
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv, which takes a few minutes the first time."
	$(INSTALL) --editable ".[$(EXTRA)]"
	@touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable ".[$(EXTRA),dev]"
	@touch $@
