# Every target sets up what it needs, in .venv/. FORCE_CUDA=1 builds for a GPU on a host without one.

ENV := .venv
BIN := $(ENV)/bin
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool) 2>/dev/null)) $(MAMBA_EXE) $(CONDA_EXE))
NVCC ?= nvcc

HAS_GPU := $(shell nvidia-smi -L >/dev/null 2>&1 && echo 1)
# A CUDA environment stays one, also on a login node that has no GPU.
DEVICE := $(if $(filter 1,$(FORCE_CUDA) $(HAS_GPU))$(wildcard $(ENV)/.packages-cuda),cuda,cpu)
PACKAGES := $(ENV)/.packages-$(DEVICE)
EXTENSION := $(ENV)/.extension-$(DEVICE)

ifeq ($(DEVICE),cuda)
export FORCE_CUDA := 1
$(EXTENSION): export CUDA_HOME := $(abspath $(ENV))
ifndef HAS_GPU
export CONDA_OVERRIDE_CUDA ?= 12.9
endif
endif
export PATH := $(abspath $(BIN)):$(PATH)
export PYTHONNOUSERSITE := 1
export CONDA_ALWAYS_YES := true
export MAMBA_ALWAYS_YES := true

.PHONY: demo env test test-slow lint compile-cuda benchmark gpu-check

demo: env
	@$(BIN)/densedet demo $(if $(DATA),--data "$$DATA") $(if $(MINUTES),--minutes "$$MINUTES")

env: $(EXTENSION)

test: env
	$(BIN)/python -m pytest -q

test-slow: env
	$(BIN)/python -m pytest -q -m slow

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Needs nvcc, but neither a GPU nor a CUDA build of PyTorch.
compile-cuda: $(patsubst csrc/cuda/%.cu,build/cuda/%.o,$(wildcard csrc/cuda/*.cu))

benchmark: env
	$(BIN)/python -m benchmarks

gpu-check: env
	@$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('PyTorch finds no GPU.')"
	$(BIN)/python -m pytest -q
	PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 \
		$(BIN)/python -m pytest -q tests/dense_reppoints/ops -k cuda
	$(BIN)/python -m benchmarks --only ops models sweep

$(PACKAGES): environment.yml $(if $(filter cuda,$(DEVICE)),environment-cuda.yml)
	$(if $(CONDA),,$(error Install micromamba (or mamba, or conda): https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html))
	$(if $(shell command -v $(CXX) 2>/dev/null),,$(error Install a C++ compiler: `apt install g++`, `dnf install gcc-c++` or `xcode-select --install`))
	@echo "Installing packages into $(ENV)/ ..."
	@for file in $^; do \
		if [ -d $(ENV)/conda-meta ]; then verb=update; else verb=create; fi; \
		"$(CONDA)" env $$verb --quiet --prefix "$(abspath $(ENV))" --file $$file || exit; \
	done
	@touch $@

$(EXTENSION): $(PACKAGES) setup.py pyproject.toml $(shell find csrc -type f)
	@echo "Compiling the $(DEVICE) extension ..."
	@$(BIN)/python -m pip install --quiet --root-user-action ignore --no-build-isolation --no-deps --editable .
	@rm -f $(ENV)/.extension-*
	@touch $@

build/cuda/%.o: csrc/cuda/%.cu $(wildcard csrc/*.h csrc/cuda/*.cuh) | $(PACKAGES)
	@mkdir -p $(@D)
	$(NVCC) -std=c++17 -arch=sm_90 --expt-relaxed-constexpr -Werror cross-execution-space-call \
		-DUSE_CUDA -DTORCH_TARGET_VERSION=0x020a000000000000 -isystem $(ENV)/include -c $< -o $@
