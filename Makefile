# Every target sets up what it needs in $(VENV). Needs Python 3.10+, make and a C compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: build demo test test-c fuzz lint bench clean

$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade "pip>=25.1"
	$(BIN)/pip install --quiet --group build --group test
	$(BIN)/python setup.py --quiet build_ext --inplace
	$(BIN)/pip install --quiet --no-build-isolation --editable ".[onnx,pictures,progress,testing]"
	touch $@

# One stamp for each dependency group of pyproject.toml.
$(VENV)/has-%: $(VENV)/ready
	$(BIN)/pip install --quiet --group $*
	touch $@

build: $(VENV)/ready
	$(BIN)/python setup.py --quiet build_ext --inplace

demo: build
	$(BIN)/python docs/examples/semantic_search.py

test: build
	$(BIN)/python -m pytest -q

test-c:
	$(MAKE) -C tests/c

FUZZ_SECONDS ?= 60
fuzz: $(VENV)/has-fuzz
	tests/fuzz/run $(BIN)/python -max_total_time=$(FUZZ_SECONDS)

lint: build $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $$(find dflow -name '*.pyx' -o -name '*.pxd')
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml dflow._core dflow.transport

bench: build $(VENV)/has-bench
	$(BIN)/python -m bench

clean:
	rm -rf build dist *.egg-info
	find dflow -name '*.so' -delete
