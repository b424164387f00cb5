PYTHON ?= python3
BIN := .venv/bin

.PHONY: smoke test lint

smoke: .venv/installed
	$(BIN)/pytest conformance --level smoke -q --benchmark-columns=median,iqr,rounds

# The tests start Python hundreds of times, and may be told to write no bytecode themselves.
test: .venv/installed
	$(BIN)/python -m compileall -q backends conformance reference reports src tests/support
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
