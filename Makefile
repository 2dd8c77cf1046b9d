# Everything here needs only Python 3.11+ and make. ARGS is passed on: make test ARGS='-k grant'.

PYTHON ?= python3
BIN := .venv/bin
UV := $(shell uv --version >/dev/null 2>&1 && echo uv || echo .tools/uv)
SYNC := $(UV) sync --quiet --frozen --inexact --extra postgres
INPUTS := pyproject.toml uv.lock | $(filter .tools/uv,$(UV))

# Contracts must stay compatible with the last release; before the first, with the last commit.
BASE ?= $(shell git describe --tags --abbrev=0 --match 'v*' HEAD^ 2>/dev/null || echo HEAD^)

.DEFAULT_GOAL := help
.PHONY: help up down status env demo examples test lint format generate chaos bench

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z.]+:.*## / { printf "  make %-9s %s\n", $$1, $$2 }' Makefile

up: .venv/.run ## Start PostgreSQL and the three services on loopback
	@$(BIN)/smallhours up $(ARGS)

down: .venv/.run ## Stop what `make up` started, and keep the data
	@$(BIN)/smallhours down

status: .venv/.run ## Say what is running
	@$(BIN)/smallhours status $(ARGS)

env: .venv/.run ## Print the stack's addresses and admin key
	@$(BIN)/smallhours env $(ARGS)

demo: .venv/.run ## Watch schedules fire on a throwaway stack
	@$(BIN)/smallhours demo

examples: .venv/.run ## Install what the examples need
	@$(SYNC) --no-dev --group examples

test: .venv/.dev ## Run the tests, on a PostgreSQL of their own
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 $(ARGS)

lint: .venv/.dev ## Check style, types, imports, contracts and generated files
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint
	@if git cat-file -e '$(BASE):buf.yaml' 2>/dev/null; then \
	  echo 'buf breaking, against $(BASE)'; \
	  git archive '$(BASE)' buf.yaml protos | $(BIN)/buf breaking --against '-#format=tar'; \
	else echo 'buf breaking: not run, since $(BASE) has no contracts here'; fi
	$(BIN)/python scripts/generate.py --check
	$(UV) lock --quiet --check

format: .venv/.dev ## Format the code and apply safe fixes
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

generate: .venv/.dev ## Regenerate code and references from the contracts
	$(BIN)/python scripts/generate.py

chaos: .venv/.dev ## Break real processes and check the promises
	$(BIN)/python -m tests.chaos $(ARGS)

bench: .venv/.dev ## Run the benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

.env: ## Generate secrets for Compose or Kubernetes, once
	@umask 077 && $(PYTHON) -c 'import secrets, sys; \
	  [print(f"{name}={secrets.token_urlsafe(32)}") for name in sys.argv[1:]]' \
	  POSTGRES_PASSWORD SMALLHOURS_GRANT_KEYS SMALLHOURS_MINT_SECRET WORKER_SHARED_SECRET \
	  SMALLHOURS_RUNNER_SECRET SMALLHOURS_CONNECTOR_KEYS > .env.new && mv .env.new .env
	@echo 'Wrote .env, readable only by you.'

.venv/.run: $(INPUTS)
	@echo 'Setting up .venv' >&2
	@$(SYNC) --no-dev
	@touch $@

.venv/.dev: $(INPUTS)
	@echo 'Setting up .venv, with the development tools' >&2
	@$(SYNC)
	@touch $@ .venv/.run

.tools/uv:
	@echo 'Installing uv into .tools' >&2
	@$(PYTHON) scripts/get_uv.py $@
