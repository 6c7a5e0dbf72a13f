# The CPU device for 64-bit Arm, cross-compiled into the one test tool that needs only the C library.
# The full tier compiles it as a release does, which takes minutes longer.
ifeq ($(PROCESSOR)$(findstring -fsanitize,$(CFLAGS)),x86_64)
ARM_PACKAGES := gcc-aarch64-linux-gnu libc6-dev-arm64-cross
ARM_BUILD := $(BUILD)/arm$(if $(IS_FULL),-unrolled)
ARM_TOOLS := $(ARM_BUILD)/kernel_bits
ARM_KERNELS := $(wildcard kernels/cpu/simd/arm*.c)
ARM_OBJECTS := $(patsubst %.c,$(ARM_BUILD)/%.o,tests/tools/kernel_bits.c kernels/gpu/trial.c \
	$(wildcard kernels/*.c kernels/ops/*.c kernels/formats/*.c kernels/cpu/*.c) kernels/cpu/simd/portable.c $(ARM_KERNELS) \
	base/arena.c base/error.c base/workers.c)
ARM_FLAGS := -ffunction-sections $(if $(IS_FULL),,-O1 -g0 -DROLLED_KERNELS)

$(ARM_BUILD)/%.o: %.c
	@mkdir -p $(@D)
	@echo "cc $< for Arm"
	@aarch64-linux-gnu-gcc $(call flags_for,$<) $(ARM_FLAGS) -MMD -MP -c $< -o $@

$(ARM_TOOLS): $(ARM_OBJECTS)
	@aarch64-linux-gnu-gcc -static -Wl,--gc-sections $^ -lm -pthread -o $@

ARM_LINTS := $(patsubst %.c,$(BUILD)/%.tidy,$(ARM_KERNELS))
$(ARM_LINTS): CC := aarch64-linux-gnu-gcc
$(ARM_LINTS): ANALYZER_FLAGS += --target=aarch64-linux-gnu

-include $(ARM_OBJECTS:.o=.d)
endif
