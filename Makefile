# Only these two Pythons have wheels of every Triton release. With another, the tests that lack one are skipped.
SUITABLE := import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))
PYTHON ?= $(shell for p in python3 python3.12 python3.11; do $$p -c '$(SUITABLE)' 2>/dev/null && exec echo $$p; done; echo python3)
VENV ?= .venv
BIN := $(VENV)/bin
TORCH := torch==2.13.0

.PHONY: demo quick coverage test lint bench

demo: $(VENV)/ready
	$(BIN)/repro shrink corpus/pipelined-branch-dot/kernel.py --triton 3.0.0 --target cuda:86 --no-fetch-newest

QUICK := -q -n 2 --dist worksteal -m 'not (needs_triton or heavy or slow or gpu)'

quick: lint
	$(BIN)/pytest $(QUICK)

# The quick tests must reach 85% of the statements in each of these packages.
COVERED := commands oracle report

coverage: $(VENV)/ready
	$(BIN)/pytest $(QUICK) $(COVERED:%=--cov=src/triton_repro/%) --cov-report=
	@status=0; for package in $(COVERED); do \
		printf '%s, percent of statements: ' $$package; \
		$(BIN)/coverage report --include="src/triton_repro/$$package/*" --format=total --precision=1 --fail-under=85 || status=1; \
	done; exit $$status

test: lint
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

# Run it on an idle machine. CASES="a b" times only those corpus cases; PEERS=1 adds other reducers.
bench: $(VENV)/ready
	$(BIN)/python bench/corpus.py $(CASES) $(if $(RUNNER),--runner $(RUNNER)) $(if $(AGAINST),--against $(AGAINST))
ifndef CASES
	$(BIN)/python bench/scaling.py length --triton 3.6.0
	$(BIN)/python bench/scaling.py cores --triton 3.6.0
	$(BIN)/python bench/ir_scaling.py
	$(BIN)/python bench/capture_cost.py
	$(BIN)/python bench/protection_cost.py
	$(BIN)/python bench/bisect_builds.py
endif
ifdef PEERS
	$(BIN)/pip install -q -e '.[bench]'
	$(BIN)/python bench/peers.py $(CASES)
endif

# The scripts only make CPU tensors. PyTorch's own index has a build without gigabytes of CUDA
# libraries; it is tried when the configured indexes have no such build.
$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e '.[dev]'
	$(BIN)/pip install -q '$(TORCH)+cpu' 2>/dev/null \
		|| $(BIN)/pip install -q --retries 0 --index-url https://download.pytorch.org/whl/cpu '$(TORCH)' 2>/dev/null \
		|| $(BIN)/pip install -q '$(TORCH)'
	touch $@
