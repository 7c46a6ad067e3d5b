PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
# Any from 2.11 on will do, as in: make setup TORCH=torch==2.13.0
TORCH ?= torch
BIN := $(VENV)/bin
ON_ALL_CORES := CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses logical --maxprocesses 8 --dist worksteal

.PHONY: setup demo test test-slow test-gpu test-manual leaderboard bench

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet '$(TORCH)'
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/mmbench eval --method gram --method gram:cosine --task demo-retrieval >/dev/null
	$(BIN)/mmbench eval --method gram --task demo-retrieval --set task.modalities=video,audio >/dev/null
	$(BIN)/mmbench leaderboard --task demo-retrieval

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(ON_ALL_CORES)

test-slow: setup
	$(ON_ALL_CORES) --slow -m slow

test-gpu: setup
	$(BIN)/pytest -m 'gpu or triton' tests/gpu

test-manual: setup
	$(BIN)/pytest --as-written --verbose tests/test_manual_as_written.py

leaderboard: setup
	$(BIN)/python ci/build_leaderboard.py --output site

# Only clip_benchmark's metrics and MMSA's MulT are used, and those need none of their other dependencies.
bench: setup
	$(BIN)/python -m pip install --quiet --no-deps clip-benchmark==1.6.2 MMSA==2.2.1
	$(BIN)/python ci/bench_volume.py
	$(BIN)/python ci/bench_recall.py
	$(BIN)/python ci/bench_attention.py
	$(BIN)/python ci/bench_fusion_cost.py
	$(BIN)/python ci/bench_mult.py
