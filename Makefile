PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: demo test lint manifests

demo: .venv/demo.stamp
	$(BIN)/mirach demo

test: .venv/all.stamp
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/all.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

manifests: .venv/all.stamp
	$(BIN)/python -m helm.generate

bench-%: .venv/all.stamp
	$(BIN)/python -m benchmarks $*

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/demo.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[model]'
	touch $@

.venv/all.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[gpu,model,text,operator,kafka,redis,telemetry,bench,dev]'
	touch $@ .venv/demo.stamp
