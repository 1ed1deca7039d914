# Every target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(wildcard native/*/*)

# The tests start Python hundreds of times, and each start would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-torch test-slow bench docs generate lint clean

demo: .venv/examples.stamp
	@$(BIN)/python examples/demo.py

test: .venv/dev.stamp
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --device cuda

test-torch: .venv/dev.stamp .venv/bench.stamp
	$(BIN)/python -m pytest -m torch

test-slow: .venv/dev.stamp .venv/bench.stamp
	$(BIN)/python -m pytest -m slow

bench: .venv/examples.stamp .venv/bench.stamp
	$(BIN)/python benchmarks/run.py $(ARGS)

docs: .venv/docs.stamp
	$(BIN)/mkdocs build

generate: .venv/dev.stamp
	$(BIN)/python tools/generate.py
	$(BIN)/python tests/test_interface.py

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	MYPYPATH=stubs $(BIN)/python -m mypy.stubtest _shapegrad_native

clean:
	rm -rf .venv build dist site

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/package.stamp: $(BUILD_INPUTS) | $(BIN)/python
	@echo "Installing shapegrad and compiling its kernels. This takes about a minute."
	$(INSTALL) --editable .
	@touch $@

# An extra of pyproject.toml, installed without building the package again.
.venv/%.stamp: pyproject.toml | .venv/package.stamp
	@$(BIN)/python -c "import tomllib; \
	  print(*tomllib.load(open('$<', 'rb'))['project']['optional-dependencies']['$*'], sep='\n')" \
	  > .venv/$*.txt
	$(INSTALL) --requirement .venv/$*.txt
	@touch $@

.venv/dev.stamp: .venv/examples.stamp
