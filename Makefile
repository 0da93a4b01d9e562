# Every target does the set-up that it needs; docs/development.md describes them.
PYTHON ?= python3
TORCH ?= torch==2.13.0
# One for each core and each 1.7 GB of memory, as in setup.py, and at most eight.
JOBS ?= $(shell (nproc; echo 8; awk '/^MemTotal/ { print int($$2 < 1.7e6 ? 1 : $$2 / 1.7e6) }' /proc/meminfo) | sort -n | head -1)
WERROR ?= OFF
MINUTES ?= 1

BIN := .venv/bin
PIP := $(BIN)/pip install --disable-pip-version-check
APT := sh scripts/install_system_packages.sh
BUILD_PACKAGES := ccache cmake g++ libhwy-dev libxxhash-dev ninja-build opencl-headers python3-dev python3-venv
DEMO_PACKAGES := libclblast1 ocl-icd-libopencl1 pocl-opencl-icd pocketsphinx-testdata
TEST_PACKAGES := chromium-headless-shell libgtest-dev oclgrind
ENGINES_ALONE := -G Ninja -DTORCH_ACCEL_EXTENSION=OFF -DTORCH_ACCEL_TESTS=ON
FOR_ARM := -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
# Runs a GoogleTest program as two halves at once.
SHARDED := printf '0\n1\n' | xargs -P 2 -I {} env GTEST_TOTAL_SHARDS=2 GTEST_SHARD_INDEX={}
SOURCES = $(shell find csrc tests -name '*.cpp' -o -name '*.h' -o -name '*.cl')

.PHONY: demo test test-arm test-intel test-intel-cpp test-rusticl test-install test-sanitizers stress fuzz conformance bench lint format build build-tests all-packages clean
.NOTPARALLEL:

# The demo says which of its inputs are missing and runs the rest, so only the build's are required.
demo:
	@$(APT) $(BUILD_PACKAGES) $(DEMO_PACKAGES) || $(APT) $(BUILD_PACKAGES) 2>/dev/null
	@$(MAKE) --no-print-directory build
	@$(MAKE) --no-print-directory .venv/demo.done || echo "Going on without the demo's packages."
	$(BIN)/python -m torch_accel demo

# Two processes: most tests use one core, and each further process would build the kernels again.
test: build-tests .venv/demo.done .venv/dev.done
	build/dev/engine_tests --gtest_brief=1
	$(BIN)/pytest -q --numprocesses 2 --dist worksteal

.PHONY: gpu-report gpu-report-arm
# For a borrowed machine, so it installs nothing. ARGS are the program's options.
gpu-report:
	cmake -B build/report -DTORCH_ACCEL_EXTENSION=OFF
	cmake --build build/report -j $(JOBS) --target gpu_report
	build/report/gpu_report --output build/gpu-report.md $(ARGS)

# The same program for a board, to be copied there.
gpu-report-arm:
	@$(APT) cmake g++-aarch64-linux-gnu libxxhash-dev opencl-headers
	cmake -B build/report-arm -DTORCH_ACCEL_EXTENSION=OFF $(FOR_ARM)
	cmake --build build/report-arm -j $(JOBS) --target gpu_report

# The engines for aarch64, and their NEON kernels under emulation.
test-arm:
	@$(APT) $(BUILD_PACKAGES) googletest g++-aarch64-linux-gnu qemu-user
	cmake -B build/arm $(ENGINES_ALONE) -Wno-dev $(FOR_ARM) -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc
	cmake --build build/arm -j $(JOBS) --target engine_tests
	$(SHARDED) qemu-aarch64 -L /usr/aarch64-linux-gnu build/arm/engine_tests --gtest_brief=1

# The OpenCL tests on Intel's CPU runtime, which needs a newer libstdc++ than Debian's.
INTEL := $(CURDIR)/build/intel
ON_INTEL := OCL_ICD_VENDORS='$(INTEL)/etc/OpenCL/vendors' LD_PRELOAD='$(INTEL)/lib/libstdc++.so.6'
test-intel: test-intel-cpp .venv/demo.done .venv/dev.done
	$(ON_INTEL) $(BIN)/pytest -q -m texture

test-intel-cpp: build-tests build/intel.done
	$(ON_INTEL) build/dev/engine_tests --gtest_brief=1

build/intel.done:
	@command -v micromamba >/dev/null || { echo "Intel's runtime comes from conda-forge: install micromamba." >&2; exit 1; }
	micromamba create --quiet --yes --prefix '$(INTEL)' --channel conda-forge intel-opencl-rt
	@touch $@

# Mesa's driver on the CPU, posing as a GPU. It offers no device without these variables.
ON_RUSTICL := OCL_ICD_VENDORS=/etc/OpenCL/vendors/rusticl.icd RUSTICL_ENABLE=llvmpipe LP_CL=1 RUSTICL_DEVICE_TYPE=gpu
test-rusticl: all-packages build .venv/dev.done
	@$(APT) mesa-opencl-icd
	$(ON_RUSTICL) $(BIN)/python -m torch_accel check --kernels gpu --storage image --precision fp32
	$(ON_RUSTICL) $(BIN)/pytest -q tests/gpu

# Each way of installing, in new environments.
test-install: .venv/dev.done
	@$(APT) $(BUILD_PACKAGES) $(DEMO_PACKAGES) git qemu-user
	$(BIN)/pytest -q tests/install

# A test asks for more memory than there is.
SANITIZER_OPTIONS := allocator_may_return_null=1
# Mesa's drivers leak as they load.
ON_POCL := OCL_ICD_VENDORS=/etc/OpenCL/vendors/pocl.icd
test-sanitizers: all-packages
	cmake -B build/asan $(ENGINES_ALONE) -DTORCH_ACCEL_SANITIZE=address,undefined
	cmake --build build/asan -j $(JOBS) --target engine_tests
	$(SHARDED) $(ON_POCL) ASAN_OPTIONS=$(SANITIZER_OPTIONS) build/asan/engine_tests --gtest_brief=1
	cmake -B build/tsan $(ENGINES_ALONE) -DTORCH_ACCEL_SANITIZE=thread
	cmake --build build/tsan -j $(JOBS) --target engine_tests
	$(SHARDED) $(ON_POCL) TSAN_OPTIONS=$(SANITIZER_OPTIONS) build/tsan/engine_tests --gtest_brief=1

stress: all-packages build .venv/dev.done
	$(BIN)/pytest -q --numprocesses 2 tests/python/runtime/test_processes.py --runs 100

# MINUTES of the C++ parsers and as many of random modules and of random Python, with 5,000 preset files between.
fuzz: all-packages build .venv/dev.done
	@$(APT) clang-19 libclang-rt-19-dev
	CXX=clang++-19 cmake -B build/fuzz $(ENGINES_ALONE) -DTORCH_ACCEL_SANITIZE=fuzzer,address,undefined
	cmake --build build/fuzz -j $(JOBS) --target fuzz_parsers
	cd build/fuzz && ./fuzz_parsers -max_total_time=$$(($(MINUTES) * 60)) -max_len=200 -verbosity=0 -print_final_stats=1
	$(BIN)/pytest -q tests/python/simulation/test_fuzzed_presets.py --runs 25
	cd tests/python/support && ../../../$(BIN)/python -m differential --minutes $(MINUTES)
	cd tests/python/support && ../../../$(BIN)/python -m differential --python --minutes $(MINUTES)

# Too long for CI, and the pretrained models are downloads.
conformance: all-packages build .venv/dev.done .venv/pretrained.done
	$(BIN)/python tests/python/support/conformance.py --jobs $(JOBS)
	$(BIN)/pytest -q tests/pretrained

# pesto-pitch would bring torchaudio.
bench: all-packages build .venv/demo.done .venv/dev.done .venv/bench.done
	@$(APT) dict-devil
	$(PIP) --quiet --no-deps pesto-pitch
	$(BIN)/pytest -q benchmarks

# mypy reads the types of matplotlib, which is among the packages for the tests.
lint: build-tests .venv/demo.done .venv/dev.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python scripts/check_includes.py csrc
	@$(BIN)/clang-format --dry-run --Werror $(SOURCES)
	$(BIN)/python scripts/tidy.py --jobs $(JOBS) build/dev

format: .venv/lint.done
	$(BIN)/ruff check --fix --quiet --exit-zero .
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(SOURCES)

build: .venv/install.done
	cmake --build build/dev -j $(JOBS) --target _C

build-tests: all-packages build
	cmake -B build/dev -DTORCH_ACCEL_TESTS=ON >/dev/null
	cmake --build build/dev -j $(JOBS) --target engine_tests gpu_report

all-packages:
	@$(APT) $(BUILD_PACKAGES) $(DEMO_PACKAGES) $(TEST_PACKAGES)

clean:
	rm -rf build .venv/install.done deviceless/_torch_accel/*.so

.venv/torch.done:
	@$(APT) $(BUILD_PACKAGES)
	$(PYTHON) -m venv .venv
	$(PIP) '$(TORCH)' numpy 'setuptools>=77'
	@touch $@

# Built before pip is called, since pip would hide the progress.
.venv/install.done: .venv/torch.done pyproject.toml setup.py
	cmake -B build/dev -G Ninja -DPython_EXECUTABLE='$(CURDIR)/$(BIN)/python' -DTORCH_ACCEL_WERROR=$(WERROR)
	cmake --build build/dev -j $(JOBS) --target _C
	$(PIP) --quiet --no-build-isolation --no-deps --editable .
	@touch $@

# silero-vad is wanted for its model file alone, and would bring torchaudio.
.venv/demo.done: .venv/install.done
	$(PIP) --quiet --retries 1 --no-build-isolation --editable '.[demo]'
	$(PIP) --quiet --retries 1 --no-deps silero-vad
	@touch $@

.venv/%.done: requirements-%.txt .venv/torch.done
	$(PIP) --quiet --requirement $<
	@touch $@
