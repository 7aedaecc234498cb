PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
READY := $(VENV)/.dev-ready

.PHONY: help demo test lint e2e vm differential bench dist pyz image protos check-protos docs clean

help: ## List these targets
	@sed -n 's/^\([a-z0-9-]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F'|' '{printf "%-14s%s\n", $$1, $$2}'

$(VENV)/.ready: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "dpctl needs Python 3.11+: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(READY): $(VENV)/.ready
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@

demo: $(VENV)/.ready ## Take a short tour of a simulated node
	@for command in 'doctor --scenario xid --fail-on never' 'list nvidia.com/gpu' 'allocate nvidia.com/gpu --dry-run' \
			'doctor --all-nodes --fail-on never'; do \
		printf '\n$$ dpctl --demo %s\n' "$$command"; $(BIN)/dpctl --demo $$command || exit; \
	done
	@printf '\nNext: $(VENV)/bin/dpctl --demo watch, or --help for every command.\n'

# More workers than cores, since many tests mostly wait.
test: $(READY) ## Run the tests that need no root; ARGS=-n0 runs one at a time
	$(BIN)/pytest --ignore=tests/e2e --ignore=tests/vm --numprocesses=6 --dist=worksteal $(ARGS)

e2e: $(READY) ## Run the tests against real kubelets (root)
	$(BIN)/pytest tests/e2e $(ARGS)

vm: $(READY) ## Run the tests on a real kernel in QEMU (root, a free core); ARGS=--record renews their snapshots
	$(BIN)/pytest tests/vm --timeout=1800 $(ARGS)

differential: $(READY) ## Compare fit with real kubelets on 2,600 random pods, and with a real scheduler on 500 with claims and 300 jobs (root)
	$(BIN)/python -m tests.differential $(ARGS)

BENCH ?= listing by_hand busy_node release single_file hardware processes growth pod_memory calm fleet real_fleet endurance watch verify fit limits

bench: $(READY) pyz ## Measure speed, memory and endurance (root); BENCH=listing picks one
	$(BIN)/python -m compileall -q dpctl  # as pip does on installing
	@for name in $(BENCH); do $(BIN)/python -m tests.bench.$$name || exit; done

DIST ?= dist
STAGE = $(DIST)/stage
IMAGE ?= localhost/dpctl:latest
BUILDER ?= $(notdir $(firstword $(shell command -v buildah; command -v podman; docker info > /dev/null 2>&1 && echo docker)))

dist: pyz ## Build the wheel, dpctl.pyz and, with buildah, podman or docker, the image
	@$(if $(BUILDER),$(MAKE) --no-print-directory -o pyz image,echo 'The image is not built: it needs buildah, podman or docker.')

image: pyz ## Build IMAGE, on BASE if given
	$(or $(BUILDER),$(error the image needs buildah, podman or docker)) build $(if $(BASE),--build-arg BASE=$(BASE)) \
		--file Containerfile --tag $(IMAGE) $(DIST)

# A zip cannot load compiled modules, and the few among the dependencies all have a pure fallback.
# The bytecode suits the building Python; any other compiles the source at each run.
pyz: $(VENV)/.ready ## Build the wheel, and dpctl.pyz for any Linux with Python 3.11+
	rm -rf $(STAGE) $(DIST)/kube_dpctl-*.whl
	$(BIN)/pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir $(DIST) .
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --target $(STAGE) $(DIST)/kube_dpctl-*.whl
	rm -rf $(STAGE)/bin
	find $(STAGE) \( -name '*.so' -o -name direct_url.json \) -delete
	cp dpctl/__main__.py $(STAGE)/__main__.py
	$(BIN)/python -m compileall -q -b -s $(STAGE) --invalidation-mode unchecked-hash $(STAGE)
	$(BIN)/python -m zipapp $(STAGE) --compress --python '/usr/bin/env python3' -o $(DIST)/dpctl.pyz
	rm -rf $(STAGE)

lint: $(READY) ## Run ruff, mypy, and the checks of layers, cycles and purity
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tests.tools.check_source

generate = rm -rf $(1) && mkdir -p $(1) && PATH="$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iprotos \
	--python_betterproto2_out=$(1) \
	--python_betterproto2_opt=client_generation=async,server_generation=async protos/*.proto

protos: $(READY) ## Regenerate dpctl/proto from protos/
	$(call generate,dpctl/proto)

check-protos: $(READY) ## Fail if dpctl/proto is not what protos/ generates
	$(call generate,build/proto)
	diff -r -x __pycache__ dpctl/proto build/proto

docs: $(READY) ## Remake docs/codes.md from the catalogue, and the README's picture from the demo
	$(BIN)/python -m tests.tools.codes_page > docs/codes.md
	$(BIN)/python -m tests.tools.picture docs/terminal.svg

clean: ## Remove the environment and build output
	rm -rf $(VENV) build dist
