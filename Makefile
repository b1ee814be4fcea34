PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: install demo browser test test-system lint picture

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	$(BIN)/python -c "from smtvqa.text.parser import locate_parser; locate_parser()"
	touch $@

demo: $(INSTALLED)
	$(BIN)/smtvqa demo

# Pages are tested in Chromium: the one on PATH, or Debian's in a container, or else Playwright's.
browser: $(INSTALLED)
	@if which $(SMTVQA_CHROMIUM) chromium chromium-browser google-chrome 2>/dev/null | grep -q .; then :; \
	elif [ "$$(id -u)" = 0 ] && apt-get update -qq && \
	  apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core; then :; \
	else $(BIN)/playwright install chromium; fi

picture: browser
	$(BIN)/python docs/readme_picture.py

test: $(INSTALLED)
	$(PYTEST) -m "not system"

test-system: browser
	$(PYTEST) -m system

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
