# Each target sets up .venv by itself. PYTHON chooses the interpreter, and ARGS goes to pytest.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CUDA := $(shell $(PYTHON) scripts/cuda_major.py)
COMMA := ,
# Gradients are compared with torch-fem. Without a GPU, PyTorch is pinned too, so that CI repeats.
TORCH_FEM := torch-fem==0.14.0 $(if $(CUDA),,torch==2.13.0)
PYTEST := $(BIN)/pytest -p no:benchmark -n auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-slow lint bench gpu cards sanitize usual-kernels

demo: $(VENV)/base$(CUDA).installed
	$(BIN)/numba-fem demo

test: $(VENV)/dev$(CUDA).installed
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: $(VENV)/dev$(CUDA).installed
	$(PYTEST) -m slow $(ARGS)

lint: $(VENV)/dev$(CUDA).installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/peers$(CUDA).installed
	$(BIN)/pytest $(or $(SUITES),benchmarks) $(ARGS)

gpu: $(VENV)/peers$(CUDA).installed
	$(BIN)/python scripts/gpu_run.py $(ARGS)

cards: $(VENV)/dev$(CUDA).installed $(VENV)/cuda12/installed
	$(VENV)/cuda12/bin/python tests/compile_for_cards.py 6.0 7.0 $(ARGS)
	$(BIN)/python tests/compile_for_cards.py 7.5 8.0 9.0 12.0 $(ARGS)

sanitize: $(VENV)/dev$(CUDA).installed
	$(BIN)/python tests/sanitize.py $(ARGS)

usual-kernels: $(VENV)/dev$(CUDA).installed
	PYTHONPATH=tests $(BIN)/python benchmarks/usual_kernels.py

# CUDA 13 no longer compiles for compute capabilities below 7.5.
$(VENV)/cuda12/installed: setup.cfg
	$(PYTHON) -m venv $(VENV)/cuda12
	$(VENV)/cuda12/bin/pip install --quiet --editable ".[mpi,cuda12]" hypothesis pytest safetensors tokenizers
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/base$(CUDA).installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[plot$(if $(CUDA),$(COMMA)cuda$(CUDA))]"
	touch $@

# The tests compile every kernel to PTX, so they need the CUDA compiler even where there is no driver.
$(VENV)/dev$(CUDA).installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev,direct,io,mpi,nn,plot,pyvista,torch,cuda$(or $(CUDA),13)]" $(TORCH_FEM)
	touch $@ $(VENV)/base$(CUDA).installed

$(VENV)/peers$(CUDA).installed: $(VENV)/dev$(CUDA).installed
	$(if $(CUDA),$(BIN)/pip install --quiet "cupy-cuda$(CUDA)x[ctk]" "nvidia-cudss-cu$(CUDA)>=0.7.1,<0.8" transformers)
	touch $@
