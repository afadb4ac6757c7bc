PYTHON ?= python3

.PHONY: demo test test-fast test-jobs test-kubelet lint bench suites rigs

demo: .venv-demo/ready
	.venv-demo/bin/tacho demo

test: .venv/ready
	.venv/bin/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder -m "not heavy and not kubelet"

test-fast: .venv-fast/ready
	.venv-fast/bin/pytest --numprocesses 2 tests/unit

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
	status=0; for name in recorder_cost scaling timeline_cost share_cost ssh_cost agent_cost heap_cost; do \
	    .venv/bin/python -m benchmarks.$$name || status=1; done; exit $$status

# CPython's and NumPy's own tests, with and without the heap sampler.
suites: .venv/ready
	.venv/bin/python tests/heap/compare_suites.py

rigs:
	sh scripts/rigs.sh

.venv/ready: EXTRAS = [test,lint]
.venv-fast/ready: EXTRAS = [test-fast]
.venv-jobs/ready: EXTRAS = [test,jobs]
%/ready: pyproject.toml $(wildcard src/tachograph/heap/native/*.[ch])
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --editable '.$(EXTRAS)'
	touch $@
