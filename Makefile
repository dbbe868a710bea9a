PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint wheel

demo: .venv/installed
	$(BIN)/chanforge demo

# One thread for each worker, and each file on one worker, so that its tests share their fits.
test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses logical --maxprocesses 8 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the wheel into dist/, once it has run in a clean environment.
wheel:
	PYTHON=$(PYTHON) .ci/wheel

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# The tools whose files the readers are tested on. They pin an older NumPy, so they live apart.
.venv/deepmimo/installed: | .venv/installed
	$(PYTHON) -m venv .venv/deepmimo
	.venv/deepmimo/bin/pip install --quiet --no-compile deepmimo==4.0.5 DeepMIMOv3==0.2.9 quadriga-lib==0.12.2
	touch $@
