# Each target does its own set-up, in a virtual environment in .venv.
PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)

PIP = $(VENV)/bin/python -m pip install --quiet
PYTEST = $(VENV)/bin/python -m pytest --quiet
CYTHON = fastbatch/_core.pyx $(wildcard fastbatch/_core/*.pxi fastbatch/_core/*/*.pxi)
NATIVE = setup.py $(CYTHON) $(wildcard csrc/*)

.PHONY: help build demo test test-core test-rest test-all test-arm64 test-windows check format
.PHONY: sanitize sanitize-threads package bench docs reference clean test-free-threaded

help:  ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1\t\2/p' Makefile | expand -t 18

build: $(VENV)/built  ## compile the core in place

demo: $(VENV)/built $(VENV)/corpus $(VENV)/optimal  ## run every operation on real text, beside plain Python
	$(VENV)/bin/python examples/demo.py

test: $(VENV)/built $(VENV)/dev  ## the checks, tests, doctests and the manual's examples
	$(MAKE) --jobs 2 --output-sync --no-print-directory test-rest test-core

# Two fixed halves of about equal time. Hypothesis draws on the modules that a process has loaded,
# so handing tests to whichever worker is free would change its examples from run to run.
CORE_TESTS = $(addprefix tests/,core arrays series tokens dataset loading)
test-core: check
	$(PYTEST) --doctest-modules fastbatch --ignore fastbatch/integrations
	$(PYTEST) $(CORE_TESTS)

test-rest:
	$(PYTEST) $(addprefix --ignore=,$(CORE_TESTS))

test-all: $(VENV)/built $(VENV)/frameworks  ## also the frameworks, very large cases and oldest versions
	$(PYTEST) --doctest-modules fastbatch
	$(PYTEST) --all
	bash .ci/floors

test-arm64: $(VENV)/installed  ## cross-build for arm64 on Debian, and test the core under qemu-user
	bash .ci/arm64

test-free-threaded:  ## the tests on free-threaded Python 3.14, which micromamba installs
	bash .ci/free-threaded

test-windows: $(VENV)/installed  ## cross-build for Windows on Debian, and run the tests under Wine
	bash .ci/windows

check: $(VENV)/built $(VENV)/dev  ## style, types, stubs and layers
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/cython-lint $(CYTHON)
	$(VENV)/bin/clang-format --dry-run --Werror csrc/*
	$(VENV)/bin/mypy
	$(VENV)/bin/stubtest fastbatch._core --mypy-config-file pyproject.toml \
		--allowlist tests/core/stubtest_allowlist.txt
	$(VENV)/bin/lint-imports --no-cache

format: $(VENV)/dev  ## format the Python and the C
	$(VENV)/bin/ruff format .
	$(VENV)/bin/clang-format -i csrc/*

sanitize: $(VENV)/dev  ## the tests under AddressSanitizer and UBSan
	bash .ci/sanitize address tests

# Polars cannot be imported under ThreadSanitizer, which also holds signals back. The test that
# changes an input under a kernel races on purpose.
sanitize-threads: $(VENV)/dev  ## the kernels' tests under ThreadSanitizer
	bash .ci/sanitize thread tests/core tests/arrays tests/series \
		$$(grep -rl --include='*.py' '^import polars' tests | sed 's/^/--ignore=/') \
		-k 'not signal and not ctrl_c and not polars and not change_under'

package: $(VENV)/dev  ## build the source distribution, and from it a wheel, and test that
	bash .ci/package

bench: $(VENV)/built $(VENV)/peers  ## the benchmarks beside their peers; options go in ARGS
	$(VENV)/bin/python -m benchmarks $(ARGS)

docs: $(VENV)/docs  ## build the manual as a site in build/site; a broken link fails it
	rm -rf build/site
	$(VENV)/bin/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs \
		--doctree-dir build/doctrees . build/site

reference: $(VENV)/built  ## rewrite docs/reference.md from the docstrings
	$(VENV)/bin/python docs/make_reference.py > docs/reference.md

clean:  ## remove all that these targets made
	rm -rf $(VENV) build dist *.egg-info fastbatch/*.so

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) --upgrade pip "setuptools>=77" "cython>=3.1" "numpy>=2"
	@echo "Compiling the core; this takes under a minute, once."
	$(PIP) --no-build-isolation --editable . >$@.log 2>&1 || { cat $@.log; exit 1; }
	touch $@ $(VENV)/built

$(VENV)/built: $(NATIVE) | $(VENV)/installed
	@if [ ! -e $@ ] || [ -n "$$(find $(NATIVE) -newer $@)" ]; then \
		$(VENV)/bin/python setup.py --quiet build_ext --inplace; fi
	@touch $@

# Installing fastbatch[extra] would compile it again, so only the extra's packages are installed.
$(VENV)/corpus $(VENV)/optimal $(VENV)/dev $(VENV)/docs: $(VENV)/installed
	$(VENV)/bin/python .ci/requirements.py $(@F) > $@.txt
	$(PIP) --requirement $@.txt
	touch $@

# PyTorch comes first, and pinned, so that TORCH_OPTIONS can point pip at its CPU build.
$(VENV)/frameworks: $(VENV)/dev .ci/frameworks.txt
	$(PIP) $(TORCH_OPTIONS) torch==2.13.0
	$(PIP) --requirement .ci/frameworks.txt
	$(PIP) --no-deps megatron-core==0.16.1
	touch $@

# Peers that would change the pinned frameworks come without their own requirements.
$(VENV)/peers: $(VENV)/frameworks
	$(PIP) awkward cytoolz gigatoken grain
	$(PIP) --no-deps lightbinpack sentence-transformers verl
	$(PIP) --no-deps darts cloudpickle holidays joblib narwhals patsy scikit-learn statsmodels \
		threadpoolctl xarray
	$(PIP) --no-deps litdata boto3 botocore jmespath obstore s3transfer tifffile
	touch $@
