# `make help` lists the targets.

BUILD ?= build
CFLAGS ?= -O2 -g
VENV ?= .venv
MAKEFLAGS += --no-print-directory -j$(shell nproc)

LIBRARIES := libmicrohttpd libuv libcjson libpcre2-8 libutf8proc libcurl libxxhash nettle

# Exact answers need every rounding written out, so the compiler may not fuse operations.
PROJECT_FLAGS = -std=gnu11 -D_GNU_SOURCE -I. -pthread -ffp-contract=off -fno-math-errno \
	-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes
COMPILE = $(CC) $(PROJECT_FLAGS) $(WERROR) $(CPPFLAGS) $(CFLAGS) -MMD -MP
LDLIBS = $(shell pkg-config --libs $(LIBRARIES)) -lm -pthread

SOURCES := $(shell find base kernels engine config server -name '*.c')
ifeq ($(filter x86_64%,$(shell $(CC) -dumpmachine)),)
SOURCES := $(filter-out kernels/cpu/simd/avx%,$(SOURCES))
endif
OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(filter-out server/main.c,$(SOURCES)))
C_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c tests/kernel/test_*.c))
TOOLS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/tools/*.c))
FUZZERS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/fuzz/fuzz_*.c))
SUPPORT := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/support/*.c))

# Only these files may use newer instructions, so that one binary runs on any x86-64.
%/simd/avx2.o: PROJECT_FLAGS += -mavx2 -mfma -mf16c
%/simd/avx512.o: PROJECT_FLAGS += -mavx512f -mavx512bw -mavx512vl -mavx512vnni -mfma -mf16c

.PHONY: all
all: $(BUILD)/pagoda

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(BUILD)/libpagoda.a: $(OBJECTS)
$(BUILD)/libsupport.a: $(SUPPORT)
$(BUILD)/libpagoda.a $(BUILD)/libsupport.a:
	@rm -f $@
	@$(AR) rcs $@ $^

$(BUILD)/pagoda: $(BUILD)/server/main.o $(BUILD)/libpagoda.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -o $@

$(C_TESTS) $(TOOLS): %: %.o $(BUILD)/libsupport.a $(BUILD)/libpagoda.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -lcmocka -o $@

$(FUZZERS): %: %.o $(BUILD)/libsupport.a $(BUILD)/libpagoda.a
	$(CC) $(CFLAGS) -fsanitize=fuzzer $^ $(LDLIBS) -o $@

-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
