PYTHON ?= python3
BIN := .venv/bin
# uv finds or downloads the Python of .python-version. A missing uv is installed into .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)
# Installs a missing program, as root on Debian only.
debian = { [ "$$(id -u)" = 0 ] && apt-get update -qq && \
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $(1); }

.PHONY: install install-dev map demo browser lint test pytest test-wheel test-services bench

.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet uv

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed .venv

.venv/core-installed: pyproject.toml .venv/pyvenv.cfg | $(UV)
	$(UV) pip install --quiet --python .venv --editable .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/dev-installed: pyproject.toml .venv/pyvenv.cfg | $(UV)
	$(UV) pip install --quiet --python .venv --editable ".[dev]"
	$(BIN)/python -m compileall -q src
	touch $@

install: .venv/core-installed

install-dev: .venv/dev-installed

map: install
	$(BIN)/groundsight map --osm "$$OSM" $${PICTURES:+--pictures "$$PICTURES"} --output "$${OUTPUT:-your-map}"

demo: install
	$(BIN)/groundsight demo

browser:
	@command -v chromium >/dev/null || command -v chromium-browser >/dev/null || \
		command -v google-chrome >/dev/null || $(call debian,chromium) || \
		echo "No Chromium on PATH: install it, or the browser tests are skipped."

test: lint pytest

# Types are checked as on Windows, which lacks the most. The tests cover the system at hand.
lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/deptry src
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --platform win32

pytest: install-dev browser
	$(BIN)/pytest --numprocesses 2 --dist worksteal --durations 20

test-wheel: | $(UV)
	UV=$(UV) tests/check_core_wheel.sh

test-services: install-dev
	UV=$(UV) tests/integration/run.sh

# The baselines are pyrosm and exiftool. A benchmark that lacks its own says so, and the rest run.
bench: install-dev browser
	-$(UV) pip install --quiet --python .venv --editable ".[bench]"
	-@command -v exiftool >/dev/null || $(call debian,libimage-exiftool-perl)
	$(BIN)/python -m benchmarks
