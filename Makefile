PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test quick docs installs image pins lint bench clean

demo: $(VENV)/.installed
	$(BIN)/shoal demo
	$(BIN)/shoal demo unmodified

# The tests mostly wait for Leases and servers, so more workers than cores pays.
# They start hundreds of processes, which would each compile the source under PYTHONDONTWRITEBYTECODE.
test: $(VENV)/.installed
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n 5 --dist loadfile --no-loadscope-reorder

# A few tests of every part. The list is checked first, since xdist does not say which name matched nothing.
quick: $(VENV)/.installed
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q tests/test_quick.py
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder @tests/quick.txt

# The manual as a site, in site/. A broken link fails it.
docs: $(VENV)/.installed
	$(BIN)/mkdocs build

installs:
	PYTHON=$(PYTHON) tests/installs.sh

# Builds Shoal's image and an operator's with buildah, and runs them against a sandbox. It needs root.
image: $(VENV)/.installed
	$(BIN)/python -m tests.image $(IMAGE)

# Pins the newest version of every dependency, for CI and the image.
pins:
	scratch=$$(mktemp -d) && $(PYTHON) -m venv $$scratch && $$scratch/bin/pip install --quiet '.[dev]' && \
	{ echo '# Made by `make pins`.'; $$scratch/bin/pip list --format=freeze --exclude shoal --exclude pip --exclude setuptools; } > constraints.txt; \
	status=$$?; rm -rf $$scratch; exit $$status

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

bench: $(VENV)/.installed
	$(BIN)/pip install --quiet -c constraints.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks.cost $(BENCH)

clean:
	rm -rf $(VENV) site .mypy_cache .ruff_cache .pytest_cache .import_linter_cache

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Shoal needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt --editable '.[dev]'
	@# xds-protos has old copies of this package's files, and whichever is installed last wins.
	$(BIN)/pip install --quiet --force-reinstall --no-deps $$($(BIN)/pip freeze | grep '^opentelemetry-proto==')
	touch $@
