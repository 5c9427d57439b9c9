PYTHON ?= python3
DATA ?= ../shared/data
BIN = .venv/bin

.PHONY: demo test lint bench

demo: .venv/.product
	$(BIN)/bagrank demo

test: .venv/.dev
	$(BIN)/pytest

# The type checker and the peers need every extra.
lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports --no-cache

bench: .venv/.all
	$(BIN)/python -m bagrank.tools.bench.rerank --data $(DATA)
	$(BIN)/python -m bagrank.tools.bench.interfaces --data $(DATA)
	$(BIN)/python -m bagrank.tools.bench.smil

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --editable '.[dev]'
	touch .venv/.product $@

.venv/.all: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --editable '.[dev,ddgs,ray,torch]' torch==2.13.0
	touch .venv/.product .venv/.dev $@
