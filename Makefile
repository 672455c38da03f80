# Every target sets up .venv for itself.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench check-gpu figures appendix

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@ .venv/installed

demo: .venv/installed
	$(BIN)/dgw-interp demo

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	for name in training cka tsne scaling; do $(BIN)/python benchmarks/$$name.py || exit; done

DEVICE ?= cuda
check-gpu: .venv/installed
	$(BIN)/python benchmarks/devices.py --device $(DEVICE)

# A study that fails, or whose data is absent, does not stop the others.
STUDIES ?= $(filter-out analyses/smoke.toml,$(wildcard analyses/*.toml))
figures: .venv/installed
	status=0; for file in $(STUDIES); do \
		$(BIN)/dgw-interp study $$file --out figures/$$(basename $$file .toml) --runs runs || status=1; \
	done; $(BIN)/python analyses/appendix.py || status=1; exit $$status

# Writes figures/README.md from what is in figures/, and trains nothing.
appendix:
	$(PYTHON) analyses/appendix.py
