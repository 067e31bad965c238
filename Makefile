PYTHON ?= python3
BIN = .venv/bin
# Three processes keep two cores busy while one waits for a server.
PYTEST = $(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder
PIN = uv pip compile --quiet --universal --python-version 3.11 --fork-strategy fewest \
	--no-header --no-annotate

.PHONY: install install-clients run demo test test-slow bytecode lint pins

install: .venv/development

install-clients: .venv-clients/installed

run: .venv/runtime
	$(BIN)/widefold serve

demo: .venv/runtime
	$(BIN)/python -m app.cli.demo

test: bytecode
	$(PYTEST) -m "not slow"

test-slow: bytecode
	$(PYTEST) -m slow

# The tests start many processes. With PYTHONDONTWRITEBYTECODE, each would compile the source again.
bytecode: install
	$(BIN)/python -m compileall -q app widefold

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Requires uv. Keeps pins that still satisfy the constraints; delete a file to upgrade its pins.
pins:
	$(PIN) pyproject.toml -o requirements.txt
	$(PIN) pyproject.toml --extra dev -c requirements.txt -o requirements-dev.txt
	$(PIN) --group clients -o requirements-clients.txt

.venv/runtime: requirements.txt pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt
	$(BIN)/pip install --quiet --no-deps -e .
	touch $@

.venv/development: .venv/runtime requirements-dev.txt
	$(BIN)/pip install --quiet -r requirements-dev.txt
	touch $@

.venv-clients/installed: requirements-clients.txt
	$(PYTHON) -m venv .venv-clients
	.venv-clients/bin/pip install --quiet --no-deps -r requirements-clients.txt
	touch $@
