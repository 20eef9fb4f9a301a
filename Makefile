# Every target sets up .venv for itself. PYTHON=/path/to/python chooses the interpreter.
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# The embedded Triton needs NumPy 1, which ends at Python 3.12, and a shared libpython.
SUITABLE := import ensurepip, pathlib, sys, sysconfig; minor = sys.version_info.minor; \
	folders = sysconfig.get_config_var("LIBDIR"), sys.base_prefix + "/lib"; \
	found = any(pathlib.Path(f, f"libpython3.{minor}.so.1.0").exists() for f in folders); \
	sys.exit(not (minor in (11, 12) and found))
PYTHONS := python3.11 python3.12 python3 /usr/bin/python3 \
	$(wildcard $(HOME)/.pyenv/versions/3.1[12].*/bin/python $(HOME)/.local/share/uv/python/cpython-3.1[12].*/bin/python3)
PYTHON ?= $(shell for p in $(PYTHONS); do $$p -c '$(SUITABLE)' 2>/dev/null && echo $$p && break; done)

# pip compiles nothing, which is quicker, so Python must keep what it compiles on first import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo prove test test-slow soak lint setup

demo: $(READY)
	$(BIN)/h2ce export starter build/starter
	$(BIN)/python client/demo.py build/starter client/request.json

# It needs Docker and a GPU.
prove: $(READY)
	$(BIN)/python export/prove.py

# Most of the time goes on exporting and starting up, which take one core.
test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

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

$(READY): pyproject.toml constraints.txt
	@test -n "$(PYTHON)" || { echo "h2ce needs Python 3.11 or 3.12 with venv and a shared libpython." \
		"On Debian 12: apt install python3-venv libpython3.11. Or run: uv python install 3.12"; exit 1; }
	$(PYTHON) -m venv $(VENV)
	@echo "Installing into $(VENV), which takes a few minutes the first time ..."
	@$(BIN)/pip install --quiet --no-compile --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@
