PYTHON ?= python3

.PHONY: demo test test-fast test-guest test-browser test-cuda test-gpu gpu-kit test-jobs test-kubelet lint bench suites rigs

demo: .venv-demo/ready
	.venv-demo/bin/tacho demo

GUEST_TESTS = tests/diagnosis/test_guest.py

test: .venv/ready
	.venv/bin/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder \
	    --ignore tests/dashboard --ignore $(GUEST_TESTS) -m "not heavy and not kubelet and not cuda"

test-fast: .venv-fast/ready
	.venv-fast/bin/pytest --numprocesses 2 tests/unit

# The emulated machine keeps a core busy for minutes, which the other tests need.
test-guest: .venv/ready
	.venv/bin/pytest $(GUEST_TESTS)

test-browser: .venv/ready
	.venv/bin/pytest --numprocesses 3 --dist loadfile tests/dashboard

test-cuda: .venv/ready
	.venv/bin/pytest --numprocesses 2 tests/cuda

# For a machine that has PyTorch, a GPU and no network. `make gpu-kit` gathers the rest beforehand.
GPU_RESULTS ?= .gpu-results
test-gpu: export PYTHONPATH = $(CURDIR)/src:$(CURDIR):$(CURDIR)/.gpu-kit
test-gpu: export TEST_TACHO = $(CURDIR)/scripts/tacho
test-gpu: export PYTHON := $(PYTHON)
test-gpu:
	mkdir -p $(GPU_RESULTS)
	status=0; \
	$(PYTHON) scripts/nvml_answers.py > $(GPU_RESULTS)/nvml.json || status=1; \
	$(PYTHON) -m pytest tests/cuda --real-gpu --junitxml $(GPU_RESULTS)/tests.xml $(GPU_TESTS) || status=1; \
	$(PYTHON) -m benchmarks.gpu_cost --real-gpu || status=1; exit $$status

gpu-kit: .venv/ready
	.venv/bin/pip install --quiet --upgrade --target .gpu-kit \
	    nvidia-ml-py pathspec platformdirs pytest pytest-timeout ruamel.yaml

test-jobs: .venv-jobs/ready
	.venv-jobs/bin/pytest -m heavy

# One emulated machine serves them all, so they run in turn.
test-kubelet: .venv/ready
	.venv/bin/pytest -m kubelet

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# Each runs even if an earlier one misses its target.
bench: .venv/ready
	.venv/bin/pip install --quiet --editable '.[bench]'
	status=0; for name in recorder_cost scaling verdict_cost listing_cost stack_cost timeline_cost share_cost ssh_cost agent_cost heap_cost gpu_cost; do \
	    .venv/bin/python -m benchmarks.$$name || status=1; done; exit $$status

# CPython's and NumPy's own tests, with and without the heap sampler.
suites: .venv/ready
	.venv/bin/python tests/heap/compare_suites.py

rigs:
	sh scripts/rigs.sh

.venv/ready: EXTRAS = [test,lint]
.venv-fast/ready: EXTRAS = [test-fast]
# The unit tests run here on the oldest NumPy that we accept, and in `make test` on the newest.
.venv-fast/ready: PINS = 'numpy==1.26.*; python_version < "3.13"'
.venv-jobs/ready: EXTRAS = [test,jobs]
# Compiled as pip would, or under PYTHONDONTWRITEBYTECODE some modules are compiled again in each command.
%/ready: pyproject.toml $(wildcard src/tachograph/*/native/*.[ch])
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --editable '.$(EXTRAS)' $(PINS)
	$*/bin/python -m compileall -q src
	touch $@
