# `make help` lists the targets.

BUILD ?= build
CFLAGS ?= -O2 -g
VENV ?= .venv
PYTHON ?= python3
FUZZ_SECONDS ?= 5
TIER ?= test
IS_FULL := $(filter full,$(TIER))
MAKEFLAGS += --no-print-directory $(if $(filter 0,$(MAKELEVEL)),-j$(shell nproc))

# ---- What has to be installed ----

LIBRARIES := libmicrohttpd libuv libcjson libpcre2-8 libutf8proc libcurl libxxhash nettle \
	inih libsystemd hiredis sqlite3 libedit zlib
BUILD_PACKAGES := gcc g++ libc6-dev pkg-config ca-certificates libmicrohttpd-dev libuv1-dev \
	libcjson-dev libpcre2-dev libutf8proc-dev libcurl4-gnutls-dev libxxhash-dev nettle-dev \
	libinih-dev libsystemd-dev libhiredis-dev libsqlite3-dev libedit-dev zlib1g-dev \
	libvips-dev libavformat-dev libavcodec-dev libswresample-dev
# Older releases have no glslc, and then get no Vulkan module.
VULKAN_PACKAGES := libvulkan-dev glslc
CHECK_PACKAGES := libcmocka-dev libsimde-dev python3-venv openssl ffmpeg
TEST_PACKAGES := qemu-user clang clang-format clang-tidy \
	libclang-rt-dev mesa-vulkan-drivers vulkan-validationlayers chromium \
	haproxy redis-tools dpkg-dev man-db pocketsphinx-testdata \
	asterisk-core-sounds-en asterisk-core-sounds-en-wav asterisk-core-sounds-es asterisk-core-sounds-es-wav

# ---- Compiling ----

# Exact answers need every rounding written out, so the compiler may not fuse operations.
PROJECT_FLAGS = -std=gnu11 -D_GNU_SOURCE -I. -pthread -ffp-contract=off -fno-math-errno -fsigned-char \
	-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes \
	-Wno-missing-field-initializers $(if $(findstring -fsanitize,$(CFLAGS)),-DROLLED_KERNELS)
# Tracking the variables of unrolled kernels for a debugger takes much of their time to compile.
UNROLLED_FLAGS := $(if $(filter -g,$(CFLAGS)),-g1)
FLAGS_kernels/cpu/simd/portable.c := $(UNROLLED_FLAGS)
# Only these files may use newer instructions, so that one binary runs on any x86-64 or Arm.
FLAGS_kernels/cpu/simd/avx2.c := $(UNROLLED_FLAGS) -mavx2 -mfma -mf16c
FLAGS_kernels/cpu/simd/avxvnni.c := $(FLAGS_kernels/cpu/simd/avx2.c) -mavxvnni
FLAGS_kernels/cpu/simd/avx512bw.c := $(UNROLLED_FLAGS) -mavx512f -mavx512bw -mavx512vl -mfma -mf16c
FLAGS_kernels/cpu/simd/avx512.c := $(FLAGS_kernels/cpu/simd/avx512bw.c) -mavx512vnni
FLAGS_kernels/cpu/simd/avx512bf16.c := $(FLAGS_kernels/cpu/simd/avx512.c) -mavx512bf16
FLAGS_kernels/cpu/simd/amx.c := $(FLAGS_kernels/cpu/simd/avx512.c)
FLAGS_kernels/cpu/simd/amx_bfloats.c := $(FLAGS_kernels/cpu/simd/avx512.c)
FLAGS_kernels/cpu/simd/arm_dot.c := $(UNROLLED_FLAGS) -march=armv8.2-a+dotprod
FLAGS_kernels/cpu/simd/arm_i8mm.c := $(FLAGS_kernels/cpu/simd/arm_dot.c)+i8mm
FLAGS_kernels/cpu/simd/arm_bf16.c := $(FLAGS_kernels/cpu/simd/arm_dot.c)+bf16
FLAGS_tests/kernel/emulated_avx512.c := -mavx2 -mfma -mf16c -Wno-psabi -DROLLED_KERNELS -O0
FLAGS_tests/kernel/emulated_amx_bfloats.c = $(FLAGS_tests/kernel/emulated_avx512.c)
flags_for = $(PROJECT_FLAGS) $(WERROR) $(CPPFLAGS) $(CFLAGS) $(FLAGS_$(1))
LDLIBS = $(shell pkg-config --libs $(LIBRARIES)) -lm -pthread

FOLDERS := base kernels engine config server
SOURCES := $(filter-out kernels/cuda/% kernels/vulkan/% engine/media/vips/% engine/media/ffmpeg/%,\
	$(shell find $(FOLDERS) -name '*.c' 2>/dev/null))
PROCESSOR := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine 2>/dev/null || uname -m)))
ifneq ($(PROCESSOR),aarch64)
SOURCES := $(filter-out kernels/cpu/simd/arm%,$(SOURCES))
endif
ifneq ($(PROCESSOR),x86_64)
SOURCES := $(filter-out kernels/cpu/simd/avx% kernels/cpu/simd/amx%,$(SOURCES))
FLAGS_tests/kernel/emulated_avx512.c :=
endif
TEST_SOURCES := $(shell find tests packaging -name '*.c' 2>/dev/null)
OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(filter-out server/main.c,$(SOURCES)))
C_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c tests/kernel/test_*.c))
TOOLS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/tools/*.c))
FUZZERS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/fuzz/fuzz_*.c))
SUPPORT := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/support/*.c))

.PHONY: all run help clean packages check-packages test-packages check-programs programs \
	check test test-full sanitize sanitize-address sanitize-thread fuzz run-fuzzers format lint check-syntax

.DEFAULT_GOAL := all
-include kernels/cuda/module.mk kernels/vulkan/module.mk engine/media/vips/module.mk engine/media/ffmpeg/module.mk \
	tests/emulator/emulator.mk tests/cutlass/cutlass.mk tests/gpu/gpu.mk \
	tests/gpu/vulkan.mk tests/arm/arm.mk tests/fleet/fleet.mk webui/webui.mk packaging/install.mk

all: $(BUILD)/pagoda $(MODULES) ## build build/pagoda, and each module whose tools are here

run: ## do as ./run does, with MODEL and ARGS
	@MODEL='$(MODEL)' MAKELEVEL=0 MAKEFLAGS= ./run $(ARGS)

help: ## list these targets
	@sed -n 's/^\([a-z_.-]*\):.*## /\1\t/p' $(filter-out %.d,$(MAKEFILE_LIST)) | expand -t 24

clean: ## remove all that was built
	rm -rf build compile_commands.json

packages: ## install the Debian packages that the build needs
	@config/install-packages $(BUILD_PACKAGES) $(WEBUI_PACKAGES)
	@config/install-packages $(VULKAN_PACKAGES) || echo "The Vulkan module is left out."

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	@echo "cc $<"
	@$(CC) $(call flags_for,$<) -MMD -MP -c $< -o $@

$(BUILD)/libpagoda.a: $(OBJECTS)
$(BUILD)/libsupport.a: $(SUPPORT)
$(BUILD)/libpagoda.a $(BUILD)/libsupport.a:
	@rm -f $@
	@$(AR) rcs $@ $^

LINK = @echo "ld $@"; $(CC) $(CFLAGS) $(LDFLAGS) $(filter %.o,$^) $(filter %.a,$^) $(LDLIBS) -o $@

# Modules are found through the run path. Only its old form holds under a sanitizer's dlopen.
run_path = -Wl,--disable-new-dtags,-rpath,'$$ORIGIN$(1)'

$(BUILD)/pagoda: $(BUILD)/server/main.o $(BUILD)/libpagoda.a
	$(LINK) $(call run_path,:$$ORIGIN/../lib/pagoda)

$(C_TESTS) $(TOOLS): %: %.o $(BUILD)/libsupport.a $(BUILD)/libpagoda.a
	$(LINK) -lcmocka $(call run_path,:$$ORIGIN/../..)

$(BUILD)/tests/kernel/test_ops: $(patsubst %,$(BUILD)/tests/kernel/%.o,rig attention drafts elements experts \
	pictures recurrence emulated_avx512 emulated_amx_bfloats bfloats cross_attention)

# Without CFLAGS: a sanitizer has an allocator of its own.
$(BUILD)/tests/preload/%.so: tests/preload/%.c tests/preload/scarcity.h
	@mkdir -p $(@D)
	@echo "cc $<"
	@$(CC) $(PROJECT_FLAGS) $(WERROR) -O2 -shared -fPIC $< -o $@

$(FUZZERS): %: %.o $(BUILD)/libsupport.a $(BUILD)/libpagoda.a
	$(LINK) -fsanitize=fuzzer

compile_commands.json: Makefile $(SOURCES) $(TEST_SOURCES) ## describe the build to editors
	@$(file >$@,[$(foreach source,$(SOURCES) $(TEST_SOURCES),{"directory": "$(CURDIR)", \
		"file": "$(source)", "command": "cc $(call flags_for,$(source)) -c $(source)"},)])
	@sed -i 's/,]$$/]/' $@

-include $(shell find $(addprefix $(BUILD)/,$(FOLDERS) tests packaging) -name '*.d' 2>/dev/null)

# ---- Checking ----

check-packages: packages
	@config/install-packages $(CHECK_PACKAGES)

test-packages: check-packages
	@config/install-packages $(TEST_PACKAGES) $(ARM_PACKAGES)
	@config/install-packages gcc-11 || echo "The oldest compiler is not tested."

$(VENV)/bin/pip: | check-packages
	$(PYTHON) -m venv $(VENV)

PIP_INSTALL = $(VENV)/bin/pip install --quiet --no-compile -r $< && touch $@
$(VENV)/installed-for-check: tests/requirements-check.txt | $(VENV)/bin/pip
	$(PIP_INSTALL)
$(VENV)/installed: tests/requirements.txt tests/requirements-report.txt $(VENV)/installed-for-check
	$(PIP_INSTALL)

check-programs: all $(EMULATOR) $(C_TESTS) $(TOOLS) $(BUILD)/tests/preload/scarcity.so
programs: check-programs $(CUTLASS_CHECK) $(DESCRIPTIONS) $(FLEET_TOOLS) $(VULKAN_TOOLS) $(ARM_TOOLS)

# Each file goes whole to one worker, so that its tests share their fixtures. Python has to keep its
# bytecode, or else every worker compiles every package that it imports.
PYTEST = PAGODA_TEST_BUILD=$(BUILD) PYTHONDONTWRITEBYTECODE= $(VENV)/bin/pytest -q \
	--numprocesses auto --dist loadfile --no-loadscope-reorder

check: $(VENV)/installed-for-check check-packages ## run the quick tests, which need no torch and no real model
	@$(MAKE) check-programs
	$(PYTEST) --tier check $(TESTS)

test: $(VENV)/installed test-packages ## run the tests that CI runs; TESTS narrows them, TIER=full adds the slowest
	@$(MAKE) programs
	$(PYTEST) --tier $(TIER) $(TESTS)

FULL_FUZZ_SECONDS := $(if $(filter file,$(origin FUZZ_SECONDS)),300,$(FUZZ_SECONDS))
test-full: ## run every test, again under each sanitizer, and fuzz each parser for 300 s or FUZZ_SECONDS
	@$(MAKE) test TIER=full
	@$(MAKE) sanitize-address TIER=full
	@$(MAKE) sanitize-thread TIER=full
	@$(MAKE) fuzz FUZZ_SECONDS=$(FULL_FUZZ_SECONDS)

SANITIZE_LEVEL ?= -O1 -g1
SANITIZE := $(SANITIZE_LEVEL) -fno-sanitize-recover=all -fsanitize=
# Runs the tests with the sanitizers $(2), in a build folder named after $(1). Below the full tier it
# takes only those with the marker $(3), and builds no GPU module.
sanitized_tests = $(MAKE) test BUILD=build/$(1)$(if $(IS_FULL),-full, NVCC= GLSLC=none) CFLAGS='$(SANITIZE)$(2)' \
	TESTS="-m '$(if $(IS_FULL),,$(3) and )not real_model' $(subst ",\",$(TESTS))"
sanitize: sanitize-address sanitize-thread ## run the tests that matter most under sanitizers; TIER=full runs all
sanitize-address: $(VENV)/installed test-packages
	+@$(call sanitized_tests,address,address -fsanitize=undefined,memory)
sanitize-thread: $(VENV)/installed test-packages
	+@$(call sanitized_tests,thread,thread,threads)

fuzz: test-packages ## fuzz each parser for FUZZ_SECONDS
	@$(MAKE) run-fuzzers BUILD=build/fuzz$(filter -O0,$(SANITIZE_LEVEL)) CC=clang CFLAGS='$(SANITIZE)fuzzer-no-link,address,undefined'

run-fuzzers: $(FUZZERS:%=%.run)
$(BUILD)/tests/fuzz/fuzz_%.run: $(BUILD)/tests/fuzz/fuzz_%
	@mkdir -p $<.corpus
	@$< -seed=1 -max_total_time=$(FUZZ_SECONDS) -timeout=60 -artifact_prefix=$<. \
		$(addprefix -dict=,$(wildcard tests/fuzz/$*.dict)) $<.corpus tests/fuzz/seeds/$* 2>$<.log \
		|| { tail -n 60 $<.log; false; }
	@echo "fuzz $*: $$(grep '^Done' $<.log)"

C_FILES = $(shell find $(FOLDERS) tests packaging -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' -o -name '*.cpp' -o -name '*.comp' -o -name '*.glsl')

format: $(VENV)/installed test-packages format-webui ## format all C, Python and the web UI
	@clang-format -i $(C_FILES)
	$(VENV)/bin/ruff format --quiet tests

lint: $(VENV)/installed test-packages lint-webui ## check the format, the layers, the types and the linters
	@clang-format --dry-run --Werror $(C_FILES)
	@$(VENV)/bin/ruff format --check --quiet tests
	@$(VENV)/bin/ruff check --quiet tests
	@tests/check-includes
	@$(MAKE) -k $(patsubst %.c,$(BUILD)/%.tidy,$(SOURCES) $(TEST_SOURCES)) $(MODULE_LINTS) $(ARM_LINTS)

check-syntax: $(SOURCES:%=%.syntax) ## compile the sources without making anything, as with another CC

%.c.syntax: %.c
	@$(CC) $(call flags_for,$<) -fsyntax-only $<

# The analyzer follows each function for a twentieth of its usual steps, which keeps CI short.
ANALYZER_FLAGS = -Xclang -analyzer-config -Xclang max-nodes=11250
$(BUILD)/%.tidy: %.c .clang-tidy
	@mkdir -p $(@D)
	@$(CC) $(call flags_for,$<) -MM -MP -MT $@ -MF $@.d $<
	@clang-tidy --quiet $< -- $(call flags_for,$<) $(ANALYZER_FLAGS) >$@.log 2>&1 || { cat $@.log; false; }
	@touch $@
.SECONDARY:
