# What the Vulkan tests need besides the module.

ifneq ($(VULKAN_SOURCES),)
VULKAN_TOOLS := $(BUILD)/tests/preload/vulkan_trouble.so

# Debian's glslc and lavapipe have no cooperative matrices. conda-forge's do, and compile faster.
NEW_VULKAN := build/vulkan-sdk
ifneq ($(shell command -v micromamba),)
ifeq ($(findstring -fsanitize,$(CFLAGS)),)
VULKAN_TOOLS += new-vulkan
endif
endif

$(NEW_VULKAN)/bin/glslc:
	micromamba create --quiet --yes --prefix $(abspath $(NEW_VULKAN)) --channel conda-forge \
		shaderc libvulkan-headers mesa-lavapipe vulkan-validation-layers

.PHONY: new-vulkan
new-vulkan: $(NEW_VULKAN)/bin/glslc
	@$(MAKE) $(BUILD)/matrices/pagoda-vulkan.so BUILD=$(BUILD)/matrices VULKAN_SDK=$(NEW_VULKAN)
endif
