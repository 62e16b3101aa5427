PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: report test pytest lint figures example bench lab

report: .venv/installed
	$(BIN)/hglib run quick --out runs/quick

# mypy uses one core, so it runs beside the tests.
test: .venv/installed
	$(MAKE) --jobs 2 --no-print-directory lint pytest

pytest: .venv/installed
	$(BIN)/python -m compileall -q hglib
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

figures: figures-survey figures-reference

# A study's report without the page, whose cards and notebooks quote the data sets.
# A study is frozen first, unless it has been analysed already.
figures-%: .venv/installed
	test -d runs/$*/unblinded -o -f runs/$*/freeze.json || \
	  $(BIN)/hglib freeze $* --out runs/$* $(if $(DATA),--data "$(DATA)")
	$(BIN)/hglib run $* --out runs/$* $(if $(DATA),--data "$(DATA)")
	rm -rf figures/$*
	mkdir -p figures/$*/figures figures/$*/tables
	cp runs/$*/figures/*.png figures/$*/figures/
	cp runs/$*/tables/*.csv runs/$*/tables/*.tex figures/$*/tables/
	cp runs/$*/report.md figures/$*/README.md

# The recorded run that ships with the package.
example: .venv/installed
	$(BIN)/hglib run live --out runs/live
	$(BIN)/python -c "import hglib.runs.example, hglib; \
	  hglib.runs.example.save_recording(hglib.open_run('runs/live/runs/SmolLM2-1.7B-Instruct/choice'))"

bench: .venv/installed
	$(if $(DATA),$(BIN)/python -m benchmarks.analysis "$(DATA)")
	$(BIN)/python -m benchmarks.extraction $(if $(POLYGRAPH),--polygraph "$(POLYGRAPH)")
	$(BIN)/python -m benchmarks.interfaces
	$(if $(DATA),$(BIN)/python -m benchmarks.together "$(DATA)")

lab: .venv/installed
	$(BIN)/jupyter lab notebooks

# PyPI's torch is a CUDA build on Linux. XGBoost's is installed only where there is a GPU, and
# without its NCCL, which one card does not need and which would clash with torch's.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable ".[dev]"
	if nvidia-smi >/dev/null 2>&1; then \
	  $(BIN)/python -m pip uninstall --quiet --yes xgboost-cpu xgboost && $(PIP) --no-deps xgboost; fi
	touch $@
