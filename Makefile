# Every target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(wildcard native/*/*)

SANITIZED := .venv/sanitized
SANITIZER_FLAGS := -fsanitize=address,undefined -fno-sanitize-recover=all -O1
SANITIZED_TESTS := kernels small_kernels bind operations values errors random_programs exchange \
  passes compile compile_callbacks zero_gradients masks magnitudes long_sums large_windows broadcast_views \
  rows vmap transform_rules complex fft updates linear_algebra resampling volumes likelihoods \
  distances sequence_layers convolutions precision narrow_weights kv_cache
# The first three run no native kernel that others do not. The last counts buffers, and this build
# makes one of each bit of scratch memory.
UNSANITIZED_TESTS := finite_differences or [reference or -reference or allocates_only_its_results

# The tests start Python hundreds of times, and each start would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-cuda test-torch test-sanitizers test-slow bench docs generate lint clean

demo: .venv/examples.stamp
	@$(BIN)/python examples/demo.py

test: .venv/dev.stamp
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

test-cuda: .venv/dev.stamp
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile --device cuda

test-torch: .venv/dev.stamp .venv/bench.stamp
	$(BIN)/python -m pytest -m torch

# The runtimes must be loaded before Python, which is not built with them.
test-sanitizers: .venv/sanitizers.stamp
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=4 \
	$(SANITIZED)/bin/python -m pytest --numprocesses auto --maxprocesses 4 --capture=sys \
	  -k "not ($(UNSANITIZED_TESTS))" $(SANITIZED_TESTS:%=tests/test_%.py)

test-slow: .venv/dev.stamp .venv/bench.stamp .venv/transformers.stamp
	$(BIN)/python -m pytest -m slow

bench: .venv/examples.stamp .venv/bench.stamp .venv/transformers.stamp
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
	@echo "Installing shapegrad and compiling its kernels. This takes a few minutes."
	$(INSTALL) --editable .
	@touch $@

# A second environment. Without GCC the package would install with no kernels to test.
.venv/sanitizers.stamp: $(BUILD_INPUTS) | $(BIN)/python
	g++ --version
	$(PYTHON) -m venv $(SANITIZED)
	CXX=g++ $(SANITIZED)/bin/python -m pip install --quiet --editable . pytest pytest-xdist hypothesis \
	  matplotlib pandas scipy \
	  --config-settings=cmake.define.CMAKE_CXX_FLAGS_RELEASE="$(SANITIZER_FLAGS)"
	grep --quiet __asan_init $(SANITIZED)/lib/python*/site-packages/_shapegrad_native*.so
	@touch $@

# It needs an older `tokenizers` than the examples do, so it has a folder of its own, which the
# processes that compare with it put first on their path.
.venv/transformers.stamp: | $(BIN)/python
	$(INSTALL) --upgrade --target .venv/transformers "transformers>=5.27,<6"
	@touch $@

# An extra of pyproject.toml, installed without building the package again. Most of its modules
# are never imported, so they are not compiled to bytecode beforehand.
.venv/%.stamp: pyproject.toml | .venv/package.stamp
	@$(BIN)/python -c "import tomllib; \
	  print(*tomllib.load(open('$<', 'rb'))['project']['optional-dependencies']['$*'], sep='\n')" \
	  > .venv/$*.txt
	$(INSTALL) --no-compile --requirement .venv/$*.txt
	@touch $@

.venv/dev.stamp: .venv/examples.stamp
