# `make TARGET PYTHON=/path/to/python` uses that environment as it is, and installs nothing.
ifeq ($(origin PYTHON),undefined)
PYTHON := .venv/bin/python
READY := .venv/.ready
endif
KH := "$(PYTHON)" -m harness

.PHONY: run setup test lint gate bench

run: setup
	$(KH) eval causal_conv1d --allow-unsupported
	$(KH) leaderboard causal_conv1d

setup: $(READY)

.venv/.ready: pyproject.toml constraints.txt
	python3 -m venv .venv
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Three processes keep two cores busy, since many tests wait for a time limit or for another process.
test: setup
	"$(PYTHON)" -m pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder $(PYTEST_ARGS)

lint: setup
	"$(PYTHON)" -m ruff check .
	"$(PYTHON)" -m ruff format --check .
	"$(PYTHON)" -m mypy
	"$(PYTHON)" -c 'from importlinter.cli import lint_imports_command as run; run()'

gate: setup
	$(KH) gate

bench: setup
	"$(PYTHON)" -m benchmarks.kernels
