PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint bench

demo: .venv/.core
	$(BIN)/python examples/demo.py

test: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist loadfile

test-slow: .venv/.dev
	$(BIN)/pytest -q -n 2 -m slow

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.bench
	$(BIN)/python -m benchmarks.models
	JAX_NUM_CPU_DEVICES=$$(nproc) $(BIN)/python -m benchmarks.models --only under_jit
	$(BIN)/python -m benchmarks.fits
	$(BIN)/python -m benchmarks.sequences
	$(BIN)/python -m benchmarks.parts
	$(BIN)/python -m benchmarks.memory
	$(BIN)/python -m benchmarks.interfaces
	$(BIN)/python -m benchmarks.bayes
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.readers
	$(BIN)/python -m benchmarks.kernels
	$(BIN)/python -m benchmarks.accuracy
	$(BIN)/python -m benchmarks.command_line

.venv/.core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev: .venv/.core
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

.venv/.bench: .venv/.dev
	$(BIN)/pip install -q -e '.[bench]'
	touch $@
