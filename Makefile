# Every target sets up what it needs in $(VENV). Needs Python 3.10+, make and a C compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXTRAS := onnx,pictures,progress,testing
FIRST :=  # pins to install before anything can ask for another version
export ORT_DISABLE_TELEMETRY := 1

.PHONY: build demo test test-all test-c test-on test-install sanitize soak fuzz lint bench clean

$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade "pip>=25.1"
	$(if $(FIRST),$(BIN)/pip install --quiet $(FIRST))
	$(BIN)/pip install --quiet --group build --group camera --group test
	$(BIN)/pip install --quiet --no-deps silero-vad  # for its model file, which needs no PyTorch
	$(BIN)/python setup.py --quiet build_ext --inplace
	$(BIN)/pip install --quiet --no-build-isolation --editable ".[$(EXTRAS)]"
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
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8

# Ray and others look for outside hosts. Downloads come first, and OFFLINE then runs a command
# where the only network is loopback.
OFFLINE ?= $(PYTHON) tests/support/offline.py
DOWNLOAD := import runpy; s = runpy.run_path("docs/examples/semantic_search.py"); s["model_files"](s["MODEL"])
QUIETLY := HF_HUB_OFFLINE=1 RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0

# Every test, those that need PyTorch, Ray, TensorFlow and MindSpore too, in its own environment.
ALL_VENV ?= .venv-all
TORCH ?= torch==2.13.0

test-all:
	$(MAKE) build VENV=$(ALL_VENV) FIRST="$(TORCH)" EXTRAS=$(EXTRAS),mindspore,ray,tensorflow,torch
	$(ALL_VENV)/bin/python -c '$(DOWNLOAD)'
	$(QUIETLY) $(OFFLINE) $(ALL_VENV)/bin/python -m pytest -q -n 2 -m "not extras"
	$(QUIETLY) $(OFFLINE) $(ALL_VENV)/bin/python -m pytest -q -m extras

test-c:
	$(MAKE) -C tests/c

# For example: make test-on PYTHON=python3.10 PINS='numpy==1.26.*'
test-on:
	tests/builds/other-python $(PYTHON) $(foreach pin,$(PINS),'$(pin)')

test-install:
	tests/builds/installed $(PYTHON)

sanitize: $(VENV)/ready
	tests/builds/sanitized $(BIN)/python

# A failure says which ARGS repeat it.
SOAK_SECONDS ?= 600
soak: build
	PYTHONPATH=tests $(BIN)/python -m soak --seconds $(SOAK_SECONDS) $(ARGS)

FUZZ_SECONDS ?= 60
fuzz: $(VENV)/has-fuzz
	tests/fuzz/run $(BIN)/python -max_total_time=$(FUZZ_SECONDS)

lint: build $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $$(find dflow -name '*.pyx' -o -name '*.px[di]')
	$(BIN)/lint-imports
	$(BIN)/python tests/builds/check_cython_imports.py
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml dflow._core dflow.ops dflow.transport

# For example: make bench ARGS='core --quick'
bench: build $(VENV)/has-bench
	-$(BIN)/python -c '$(DOWNLOAD)'
	$(QUIETLY) $(OFFLINE) $(BIN)/python -m bench $(ARGS)

clean:
	rm -rf build dist *.egg-info
	find dflow -name '*.so' -delete
