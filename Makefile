# Every target sets up .venv for itself. PYTHON= and TRITON_PYTHON= choose the interpreters.
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# ONNX Runtime has no build for a later Python.
PYTHON ?= $(shell cat .python-version)
# The embedded Triton needs NumPy 1, which ends at Python 3.12. uv downloads a Python that it cannot
# find, and it does not find those that pyenv has not selected.
TRITON_PYTHON ?= $(firstword $(wildcard $(HOME)/.pyenv/versions/3.12*/bin/python) 3.12)

# uv links a package's files, so the two environments hold one copy of torch's CUDA libraries.
UV := $(VENV)/installer/bin/uv --quiet
INSTALL := $(UV) pip install --constraint constraints.txt

# uv compiles nothing, which is quicker, so Python must keep what it compiles on first import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo prove test test-slow soak lint setup

demo: $(READY)
	$(BIN)/h2ce export starter build/starter
	$(BIN)/python client/demo.py build/starter client/request.json

# It needs Docker and a GPU.
prove: $(READY)
	$(BIN)/python export/prove.py

# Most of the time goes on exporting and starting up, which take one core. By default the files
# with the fewest tests would run last, and those are the slowest.
test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-slow: $(READY)
	$(BIN)/pytest -m slow -s

soak: $(READY)
	$(BIN)/h2ce export starter build/starter
	$(BIN)/python benchmarks/soak/run.py build/starter

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

setup: $(READY)

$(READY): pyproject.toml constraints.txt .python-version
	@echo "Installing into $(VENV), which takes a minute or two and 7 GB the first time ..."
	rm -rf $(VENV)
	python3 -m venv $(VENV)/installer
	$(VENV)/installer/bin/pip install --quiet --constraint constraints.txt uv
	$(UV) venv --allow-existing --seed --python $(PYTHON) $(VENV)
	$(INSTALL) --python $(VENV) --editable '.[dev]'
	$(UV) venv --python $(TRITON_PYTHON) $(VENV)/triton
	$(INSTALL) --python $(VENV)/triton --editable '.[embedded,runtime]' torch safetensors
	touch $@
