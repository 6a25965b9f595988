# Needs Python 3.11 or later and make. Everything else is installed into .venv on first use.
# `test`, `lint`, `format` and `docs` also need npm, for Studio's checks and the manual's diagrams.

VENV := .venv
BIN := $(VENV)/bin
UV := $(BIN)/uv
RUNTIME := $(VENV)/.installed-runtime
DEVELOPMENT := $(VENV)/.installed-development
BIOME := node_modules/.bin/biome

INSTALL := $(UV) pip install --quiet --python $(BIN)/python --compile-bytecode
COMPILE := $(UV) pip compile pyproject.toml --quiet --python $(BIN)/python --universal --python-version 3.11 \
	--custom-compile-command "make lock"

JOBS ?= logical

# Without bytecode, each process that a test starts would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(CURDIR)/$(BIN):$(PATH)
# Trust the system's certificates, so that installs work behind a proxy that has its own.
export UV_SYSTEM_CERTS ?= true

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help install demo studio test test-live lint format docs model image chaos chaos-cluster bench lock

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' Makefile

install: $(DEVELOPMENT) ## Install Perdure and the development tools into .venv (PYTHON=... chooses the interpreter)

demo: $(RUNTIME) ## Park a refund, kill the server, approve through a new one (MODEL=... for a real model)
	@$(BIN)/python examples/demo/demo.py $(if $(MODEL),--model "$$MODEL") $(ARGS)

studio: $(RUNTIME) ## Open Studio on a made-up support desk (ARGS=--no-browser to only print the link)
	@$(BIN)/python examples/demo/studio.py $(ARGS)

# Postgres is always required. Without PgBouncer and the like, CI fails; elsewhere their tests are listed as skipped.
test: $(DEVELOPMENT) $(BIOME) ## Run the tests on SQLite and Postgres (ARGS=... goes to pytest; JOBS=0 for one process)
	$(BIN)/pytest --numprocesses=$(JOBS) --maxprocesses=8 --dist=worksteal -rfEs \
		$(if $(CI),,--skip-missing-programs) $(ARGS)

test-live: $(DEVELOPMENT) ## Have a real model do a refund (MODEL=... MODEL_URL=...; by default a small local one)
	$(if $(MODEL)$(MODEL_URL),,scripts/local_model/serve --fetch)
	$(BIN)/pytest tests/live --live --live-model="$$MODEL" --live-model-url="$$MODEL_URL" $(ARGS)

lint: $(DEVELOPMENT) $(BIOME) ## Check style, types, the layers' imports and Studio's front end
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) check --error-on-warnings
	scripts/check-studio

format: $(DEVELOPMENT) $(BIOME) ## Sort imports and format the code
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .
	$(BIOME) check --write --linter-enabled=false

docs: $(DEVELOPMENT) $(BIOME) ## Build the manual as a searchable site in site/ (ARGS=serve to browse it)
	$(BIN)/mkdocs $(or $(ARGS),build)

model: $(DEVELOPMENT) $(BIOME) ## Check the promises on the Quint model, for longer than the tests do (ARGS=...)
	$(BIN)/python -m tests.protocol_model $(ARGS)

image: $(DEVELOPMENT) ## Build the image with podman, and run it as compose and Kubernetes do (ARGS="--base IMAGE")
	$(BIN)/python -m tests.image $(ARGS)

chaos: $(DEVELOPMENT) ## Crash workers and the database under load, and check the promises (ARGS=...)
	$(BIN)/python -m tests.chaos $(ARGS)

chaos-cluster: $(DEVELOPMENT) ## The same in network namespaces, with Patroni, failovers and partitions (needs root; ARGS=...)
	$(BIN)/python -m tests.chaos --cluster $(ARGS)

bench: $(DEVELOPMENT) ## Run the benchmarks (ARGS=...)
	$(BIN)/python -m benchmarks $(ARGS)

lock: | $(UV) ## Bring the pinned versions in line with pyproject.toml (ARGS=--upgrade for the newest)
	$(COMPILE) --output-file requirements.txt $(ARGS)
	$(COMPILE) --output-file requirements-dev.txt --extra dev --constraints requirements.txt $(ARGS)

$(BIOME): package.json
	npm install --no-package-lock --no-audit --no-fund --ignore-scripts --loglevel=error
	@touch $@

$(UV):
	@scripts/bootstrap $(VENV) "$(PYTHON)"

$(RUNTIME): pyproject.toml requirements.txt | $(UV)
	@echo "Installing Perdure into $(VENV)"
	@$(INSTALL) --constraints requirements.txt --editable .
	@touch $@

$(DEVELOPMENT): pyproject.toml requirements.txt requirements-dev.txt | $(UV)
	@echo "Installing Perdure and its development tools into $(VENV)"
	@$(INSTALL) --constraints requirements-dev.txt --editable '.[dev]'
	@touch $@ $(RUNTIME)
