PYTHON ?= python3
# `make run EXTRA=gpu` on a fresh clone installs FAISS for a GPU.
EXTRA ?= cpu
BIN := .venv/bin
# vLLM chooses its own torch, so `make test-gpu` empties this.
CONSTRAINTS ?= --constraint constraints.txt
INSTALL := $(BIN)/pip install --quiet $(CONSTRAINTS)

.PHONY: run test test-full test-gpu lint bench

run: .venv/installed
	$(BIN)/python programs/hotpotqa.py $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest -m "not slow"

test-full: .venv/installed-dev
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest -m slow

# In a fresh clone: the two builds of FAISS cannot share an environment.
test-gpu:
	$(MAKE) EXTRA=gpu,vllm CONSTRAINTS= .venv/installed-dev
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'torch finds no GPU.'"
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest -m gpu

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# DATA, a folder of public data sets, and VLLM, a server's URL, each add benchmarks: docs/speed.md.
bench: .venv/installed-dev
	$(BIN)/python benchmarks/startup.py
	$(BIN)/python benchmarks/call_cost.py
	$(BIN)/python benchmarks/two_hops.py
	$(BIN)/python benchmarks/memory.py
	$(if $(DATA),$(BIN)/python benchmarks/engine.py $(DATA),@echo "Skipped the engine: set DATA.")
	$(if $(and $(DATA),$(VLLM)),$(BIN)/python benchmarks/prefix_cache.py $(DATA) $(VLLM) \
	  && $(INSTALL) "dspy[litellm]" \
	  && $(BIN)/python benchmarks/versus_dspy.py $(DATA) $(VLLM),@echo "Skipped vLLM: set DATA and VLLM.")

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv, which takes a few minutes the first time."
	$(INSTALL) --editable ".[$(EXTRA)]"
	@touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable ".[$(EXTRA),dev,ray,bench]"
	@touch $@
