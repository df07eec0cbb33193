# Needs Python 3.11+ and make. Everything else goes into .tools/ and .venv/, without root.

PYTHON ?= $(or $(shell for name in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$name -c 'import sys; assert sys.version_info >= (3, 11); print(sys.executable)' 2>/dev/null && break; \
	done),$(error Python 3.11 or later is needed: install it, or name it with PYTHON=...))
BIN := .venv/bin
# More than two cores can keep busy, since many tests wait on servers.
WORKERS ?= 3
MARKS ?= not slow
CLIENT_PYTHON ?= 3.10
ENGINES ?= dbos airflow prefect dagster

NATS_SUITES ?= trixie sid
NATS_TESTS := tests/contract/bus tests/services/monitoring/test_health.py $(wildcard tests/system/deploy/test_nats_*.py)

SEED ?= 0
MINUTES ?= 10
KILLS ?= 200
FAULTS ?= 1000

.PHONY: help soak chaos bench demo test test-all test-lowest test-nats test-client test-engines fuzz steady bench-import bench-table bench-backfill bench-engine bench-plan bench-console axe-core vendor picture bench-erasure mutants lint proto lock baseline

help:
	@echo 'make demo    show the whole life of generated executions'
	@echo 'make test    run the tests; ARGS="tests/unit/domain -x" goes to pytest'
	@echo 'make test-all  the same, with the slow full-size runs'
	@echo 'make test-lowest  run the tests with every dependency at the lowest version allowed'
	@echo 'make test-nats  run the tests of NATS on its oldest and its newest server'
	@echo 'make test-client  resolve the client beside engines, and run it alone on CLIENT_PYTHON (3.10)'
	@echo 'make test-engines  run each preset against its real engine; ENGINES=airflow for one'
	@echo 'make soak    simulate faults for MINUTES or SEEDS, from SEED; then kill real processes KILLS times'
	@echo 'make chaos   strike three NATS nodes and MinIO with FAULTS partitions, pauses, resets, full disks and kills'
	@echo 'make bench   measure Ebbtide beside a PostgreSQL event table'
	@echo 'make fuzz    fuzz every decoder and both HTTP APIs, at length and from a fresh seed'
	@echo 'make steady  check and plot the hot volume under a steady load'
	@echo 'make bench-plan  time an expiry plan over a million executions'
	@echo 'make bench-erasure  erase 10,000 executions on each layout, and count the rewrites'
	@echo 'make bench-import  import a 1 GB file and check the peak memory'
	@echo 'make bench-table  import five million rows from PostgreSQL, and check the memory and the rate'
	@echo 'make bench-backfill  collect 100,000 Temporal runs, and check the memory and the rate'
	@echo 'make bench-engine  collect and clean up 100,000 DBOS runs, and check the memory'
	@echo 'make bench-console  time the console in Chromium, over a million executions'
	@echo 'make axe-core  install what checks the console'\''s accessibility in the tests; needs npm'
	@echo 'make vendor  copy the console'\''s libraries from npm again'
	@echo 'make picture  take the README'\''s picture of the console again'
	@echo 'make mutants  mutate the code that deletes, its judges and the planners; ARGS=deletion.tail for one'
	@echo 'make lint    check style, types, imports and the .proto files'
	@echo 'make proto   generate the Python code and the docs for the .proto files'
	@echo 'make baseline  record the data folder, facts and routes of a release, for later ones to be tested against'
	@echo 'make lock    bring requirements/ in line with pyproject.toml'

demo: .venv/.runtime
	@$(BIN)/ebbtide demo $(ARGS)

test: .venv/.dev .tools/engines/dbos/.installed
	PYTHONDONTWRITEBYTECODE= PATH="$(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:$$PATH" $(BIN)/python -m pytest -n $(WORKERS) --dist worksteal -m "$(MARKS)" $(ARGS)

test-all:
	$(MAKE) test MARKS=

test-lowest: .venv/.dev
	@"$(PYTHON)" scripts/environment.py lowest
	$(MAKE) test BIN=.venv/lowest/bin

test-nats: .venv/.dev
	for suite in $(NATS_SUITES); do \
		$(BIN)/python scripts/unpack_nats.py $$suite .tools/nats-$$suite/nats-server && \
		EBBTIDE_NATS_SERVER="$(CURDIR)/.tools/nats-$$suite/nats-server" $(MAKE) test ARGS="$(or $(ARGS),$(NATS_TESTS))" || exit; \
	done

test-client: .venv/.dev
	$(BIN)/python -m tests.client --python "$(CLIENT_PYTHON)" $(ARGS)

test-engines: $(ENGINES:%=.tools/engines/%/.installed)
	$(MAKE) test MARKS= WORKERS=0 ARGS="tests/engines -k '$(ENGINES:%=% or) none' $(ARGS)"

fuzz: .venv/.dev
	FUZZ_EFFORT=$(or $(EFFORT),20) $(MAKE) test ARGS="tests/unit/fuzz --timeout 0 $(ARGS)"

steady: .venv/.dev
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(BIN)/python -m tests.bench.steady $(ARGS)

soak: .venv/.dev
	$(BIN)/python -m tests.soak.simulation --first $(SEED) $(if $(SEEDS),--seeds $(SEEDS),--seconds $$(($(MINUTES) * 60)))
	PATH="$(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:$$PATH" $(BIN)/python -m tests.soak.crashes --seed $(SEED) --kills $(KILLS)
	PATH="$(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:$$PATH" $(BIN)/python -m tests.soak.crashes --seed $(SEED) --kills $(KILLS) --layout repacked

chaos: .venv/.dev
	PATH="$(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:$$PATH" $(BIN)/python -m tests.soak.chaos --seed $(SEED) --faults $(FAULTS) $(ARGS)

bench: .venv/.dev
	PATH="$(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:$$PATH" $(BIN)/python -m tests.bench.peer $(ARGS)

bench-plan: .venv/.dev
	$(BIN)/python -m tests.bench.plan $(ARGS)

bench-erasure: .venv/.dev
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(BIN)/python -m tests.bench.erasure $(ARGS)

bench-import: .venv/.dev
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(BIN)/python -m tests.bench.large_import $(ARGS)

bench-table: .venv/.dev
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(BIN)/python -m tests.bench.table_import $(ARGS)

bench-backfill: .venv/.dev
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(BIN)/python -m tests.bench.backfill $(ARGS)

bench-engine: .venv/.dev .tools/engines/dbos/.installed
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(BIN)/python -m tests.bench.engine_backfill $(ARGS)

bench-console: .venv/.dev
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(BIN)/python -m tests.bench.console $(ARGS)

axe-core:
	npm install --silent --prefix .tools/axe-core --no-audit --no-fund --ignore-scripts axe-core@4.14.1

vendor:
	scripts/vendor.sh

picture: .venv/.dev
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(BIN)/python -m tests.services.console.picture

mutants: .venv/.dev
	$(BIN)/python -m tests.soak.mutation.run $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint proto
	$(BIN)/python scripts/generate_facts.py --check

proto: .venv/.dev
	$(BIN)/python scripts/generate_facts.py
	$(BIN)/python scripts/describe_facts.py

baseline: .venv/.dev
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(BIN)/python -m tests.compatibility $(ARGS)

lock:
	@"$(PYTHON)" scripts/environment.py lock

.venv/.runtime .venv/.dev: .venv/.%: requirements/%.txt pyproject.toml
	@"$(PYTHON)" scripts/environment.py $*
	@touch $@

.tools/engines/%/.installed: tests/engines/%/requirements.txt | .venv/.dev
	@"$(PYTHON)" scripts/environment.py engines $*
	@touch $@
