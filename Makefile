PYTHON ?= python3
CONDA ?= micromamba
DATA ?= siftflow
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: run install test drills lint docs bench bench-parts bench-gpu

run: $(INSTALLED)
	$(BIN)/scenelab run --engine ray

install: $(INSTALLED)

# Two processes of one thread each. They start many more, which cached bytecode makes quicker.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive PYTHONDONTWRITEBYTECODE= PYTHONPATH='$(CURDIR)/tests/start_up' \
		$(BIN)/pytest --numprocesses 2 --dist loadgroup -m 'not slow'

drills: $(INSTALLED) .venv/services
	$(BIN)/pytest -m slow
	$(BIN)/python benchmarks/elastic_drill.py
	$(BIN)/python benchmarks/kill_drill.py
	$(BIN)/python benchmarks/year_drill.py
	$(BIN)/python benchmarks/label_drill.py
	$(BIN)/python benchmarks/team_drill.py
	$(BIN)/python benchmarks/scale_drill.py 10000

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH=.venv/src $(BIN)/mypy -p scenelab
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/python docs/generate.py

bench: $(INSTALLED)
	$(BIN)/python benchmarks/commands.py '$(DATA)' $(ONLY)

bench-parts: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python benchmarks/speed.py '$(DATA)' $(ONLY)

# For a GPU host's own Python, with scenelab installed in it. Ray and MLflow need not be.
bench-gpu:
	$(PYTHON) benchmarks/gpu_trial.py $(TRIAL)

# The two servers of benchmarks/team_services.py, from conda-forge. CONDA may also be mamba or conda.
.venv/services: | $(INSTALLED)
	$(CONDA) create --yes --prefix '$(CURDIR)/$@' --override-channels --channel conda-forge postgresql=18 seaweedfs=4.18

# The links in .venv/src show mypy and editors the four folders under their installed name.
$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	mkdir -p .venv/src/scenelab
	for part in api models pipeline jobs; do ln -sfn ../../../$$part .venv/src/scenelab/$$part; done
	touch $@
