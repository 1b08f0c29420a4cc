PYTHON ?= python3
BIN := .venv/bin
TRACE ?= $(wildcard ../shared/traces/KTH-*.swf.gz)
BENCH = $(BIN)/python -m bench $(ARGS)

.PHONY: install demo docs compiled services simulation test test-services test-thorough test-firefox test-workflow-tools test-machines lint check soak chaos peers bench bench-quick

install: .venv/installed

demo: install
	$(BIN)/python examples/demo.py

docs: .venv/installed-dev
	$(BIN)/python docs/reference/generate.py
	$(BIN)/python -m bench.pages

# Tests start hundreds of processes, each of which would otherwise compile the package.
compiled: .venv/installed-dev
	$(BIN)/python -m compileall -q -j 2 scheduler tests

test: compiled
	$(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder -m 'not (services or thorough or slow_to_install or machines)'

services: compiled .tools/oidc/installed .venv-hail/installed .venv-slurm/installed \
		.venv/wheels .venv-moto/installed

test-services: services
	$(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder -m 'services and not thorough'

test-thorough: services .venv-torch/installed
	$(BIN)/pytest -n 3 --dist loadfile -m 'thorough and not (slow_to_install or machines)'

# With Debian's firefox-esr. `test-thorough` has these too.
test-firefox: compiled .tools/oidc/installed
	CI=true $(BIN)/pytest -n 3 --dist loadfile -m services -k firefox tests/dashboard

test-workflow-tools: compiled .venv-slurm/snakemake .tools/cromwell/installed
	$(BIN)/pytest -m slow_to_install

# As root, with Debian's mmdebstrap, nbdkit, openssh-client and qemu-system-x86.
test-machines: compiled .machines/built .venv-moto/installed .tools/installed
	CI=true $(BIN)/pytest -m machines tests/machines

.machines/built: tests/machines/build.sh setup.cfg | .venv/installed-dev
	$< $(@D)
	touch $@

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

simulation: .venv/installed-dev
	$(BIN)/python -m tests.simulation 150

check: lint simulation test test-services

soak: .venv/installed-dev
	$(BIN)/python -m tests.simulation 50000

chaos: .venv/installed-dev
	$(BIN)/python -m tests.chaos 500

peers: .venv-peers/installed .tools/work-queue/installed .tools/release/installed

bench: .venv/installed-dev peers .venv-hail/installed .venv/wheels
	$(BENCH) --peers $(if $(TRACE),--trace $(TRACE))

bench-quick: .venv/installed-dev
	$(BENCH) --quick

# Programs for `test-services` that Debian lacks, from conda-forge.
.tools/installed:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools --channel conda-forge \
		docker-compose etcd kubernetes-client kubernetes-server seaweedfs
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/mysql --channel conda-forge mysql-server
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/apptainer --channel conda-forge apptainer
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/python --channel conda-forge python=3.14 pip
	touch $@

# An OpenID provider to sign on against.
.tools/oidc/installed: .tools/installed
	npm install --silent --no-audit --no-fund --prefix $(@D) oidc-provider@8
	touch $@

# What the example of a sweep installs on its worker.
.venv/wheels: | .venv/installed-dev
	$(BIN)/pip download --quiet --disable-pip-version-check --only-binary :all: --dest $@ numpy

# Apart, since its pins conflict with ours.
.venv-hail/installed: tests/hail-requirements.txt
	$(PYTHON) -m venv .venv-hail
	.venv-hail/bin/pip install --quiet --disable-pip-version-check -r $<
	.venv-hail/bin/pip install --quiet --disable-pip-version-check --no-deps --no-compile hail==0.2.139
	touch $@

# For the example of a training run.
.venv-torch/installed:
	$(PYTHON) -m venv .venv-torch
	.venv-torch/bin/pip install --quiet --disable-pip-version-check --no-compile torch==2.13.0
	touch $@

# A stand-in for EC2. Apart, since it and s3fs pin botocore differently.
.venv-moto/installed:
	$(PYTHON) -m venv .venv-moto
	.venv-moto/bin/pip install --quiet --disable-pip-version-check --no-compile 'moto[ec2]>=5' flask flask-cors
	touch $@

# Tools that speak Slurm.
.venv-slurm/installed:
	$(PYTHON) -m venv .venv-slurm
	.venv-slurm/bin/pip install --quiet --disable-pip-version-check submitit==1.5.4 dask-jobqueue==0.9.0 \
		hydra-submitit-launcher==1.2.0
	touch $@

.venv-slurm/snakemake: .venv-slurm/installed
	.venv-slurm/bin/pip install --quiet --disable-pip-version-check \
		snakemake==9.27.2 snakemake-executor-plugin-slurm==2.8.0
	touch $@

.tools/cromwell/installed: .tools/installed
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/cromwell --channel conda-forge cromwell
	touch $@

.venv-peers/installed: bench/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@

.tools/work-queue/installed: .tools/installed
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge ndcctools
	touch $@

# Release 0.2.0, against which the driver is timed.
.tools/release/installed: .tools/installed
	mkdir -p $(@D)
	git archive 0a07e44 | tar -x -C $(@D)
	$(MAKE) -C $(@D) .venv/installed-dev
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ .venv/installed
