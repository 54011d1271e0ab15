PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The folder that holds human.json and gpt-4-0125-preview.json: see docs/leaderboard.md.
BATTLES ?=
EXPERIMENTS := talk shift clusters open_question model_coverage coverage_study few_disagreements planning

.PHONY: demo test lint experiments text leaderboard coverage bench

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# A stamp for each extra that is installed.
$(VENV)/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

demo: $(VENV)/experiments.installed
	$(BIN)/python experiments/demo.py

test: $(VENV)/dev.installed
	$(BIN)/python -m pytest --numprocesses auto --dist loadfile

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
