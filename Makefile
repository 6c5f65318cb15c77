# Every target sets up its own virtual environment first.
PYTHON ?= python3
VENV ?= .venv
# Further requirements, such as jax==0.10.2.
PINS ?=
# Further arguments for pytest or the benchmark.
ARGS ?=
# 12 needs such an nvcc in CUDACXX.
CUDA ?= 13
# The wheels to make.
BUILDS ?= cpu cuda12 cuda13

BIN := $(VENV)/bin
# Build for the GPUs that are here, such as "80;90", or else for the CPU alone.
ifndef CUDAARCHS
CUDAARCHS := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null \
	| awk '$$1 + 0 >= 7.5 { print 10 * $$1 }' | sort -un | paste -sd ';' -)
endif
ifneq ($(CUDAARCHS),)
export CUDAARCHS
else
export JAX_GPUOPS_CPU_ONLY ?= 1
# LLVM's optimiser takes a fifth of the tests' time, and touches neither our kernels nor sharding.
test: export XLA_FLAGS += --xla_backend_optimization_level=0
endif
COMMA := ,
# This brings NVRTC too.
NVSHMEM := $(if $(filter Linux,$(shell uname)),$(COMMA)nvshmem$(filter 12,$(CUDA)))
EXTRAS := test$(NVSHMEM)$(if $(CUDAARCHS),$(COMMA)cuda$(CUDA))
# Few of the installed modules are ever imported, so let Python compile and keep just those.
export PIP_COMPILE ?= 0
unexport PYTHONDONTWRITEBYTECODE
NATIVE := $(shell find ffi -type f)
EXAMPLES := $(shell find examples jax_gpuops tests -name '*.cc' -o -name '*.cu' -o -name '*.h')

.PHONY: demo test docs benchmark sweep figures sharding-cost one-sided wheels lint format

demo: $(VENV)/installed
	JAX_NUM_CPU_DEVICES=4 $(BIN)/python examples/bright_sources.py

# Some tests mostly wait, so three workers suit two cores. ARGS may name another number, or
# other marks.
test: $(VENV)/installed
	$(BIN)/python -m pytest -n 3 --dist worksteal -m "not slow and not exhaustive" $(ARGS)

docs: $(VENV)/installed $(VENV)/site-builder
	$(BIN)/sphinx-build --fail-on-warning --quiet docs build/site

benchmark: $(VENV)/installed
	$(BIN)/python benchmarks/run.py $(ARGS)

sweep: $(VENV)/installed
	$(BIN)/python benchmarks/sweep.py $(ARGS)

figures: $(VENV)/installed
	$(BIN)/python benchmarks/page.py $(ARGS)

sharding-cost: $(VENV)/installed
	PYTHONPATH=tests/support $(BIN)/python benchmarks/sharding_cost.py

one-sided: $(VENV)/installed
	PYTHONPATH=examples $(BIN)/python benchmarks/one_sided.py $(ARGS)

wheels: $(VENV)/packagers .toolchain
	PATH="$(abspath $(BIN)):$$PATH" .ci/wheels $(BUILDS)

lint: $(VENV)/linters
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE) $(EXAMPLES)
	$(BIN)/python .ci/clang_tidy.py

format: $(VENV)/linters
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(NATIVE) $(EXAMPLES)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml CMakeLists.txt $(wildcard cmake/*) $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[$(EXTRAS)]' $(PINS)
	touch $@

$(VENV)/linters: GROUP := lint
$(VENV)/site-builder: GROUP := docs
$(VENV)/packagers: GROUP := wheels
$(VENV)/linters $(VENV)/site-builder $(VENV)/packagers: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install 'pip>=25.1'
	$(BIN)/python -m pip install --group $(GROUP) $(PINS)
	touch $@

# A compiler for the oldest glibc that the wheels serve. NVIDIA's own wheels have no nvcc 12.
.toolchain:
	micromamba create --yes --prefix ./$@ --channel conda-forge cuda-nvcc=12.9 gxx=13 \
		sysroot_linux-$(subst x86_,,$(shell uname -m))=2.28
