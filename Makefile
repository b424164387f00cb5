PYTHON ?= python3
BIN := .venv/bin

.PHONY: smoke test lint

smoke: .venv/installed
	$(BIN)/pytest conformance --level smoke -q --benchmark-columns=median,iqr,rounds

test: .venv/installed
	$(BIN)/pytest -q -n 2

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# torch goes first and alone: executorch declares no requirement on it, and pip must not pick another build.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt torch
	$(BIN)/pip install -q -c constraints.txt -e '.[dev,qnn,models]'
	touch $@
