PYTHON ?= python3
BIN := .venv/bin
# Airflow's MySQL provider compiles its driver, so it is installed only where the client library is.
MYSQL := $(shell pkg-config --exists libmariadb 2>/dev/null || pkg-config --exists mysqlclient 2>/dev/null && echo ,mysql)

.PHONY: demo test lint

demo: .venv/.demo
	@exec $(BIN)/python -u -m demo

test: lint
	$(BIN)/pytest -n 3 --dist loadgroup -m "not spark"

lint: .venv/.dev$(MYSQL)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

# .venv/.NAMES marks that the extras NAMES are installed.
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
