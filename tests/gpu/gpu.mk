# Checking on a real GPU, whose host may have nothing to build with.

KIT := $(BUILD)/gpu-kit
KIT_PROGRAMS := $(BUILD)/pagoda $(BUILD)/tests/kernel/test_ops $(BUILD)/tests/kernel/test_exact
REPORT ?= $(BUILD)/gpu-check.txt
.PHONY: gpu-kit gpu-check

# The C library stays the host's own, since its driver is built against that.
gpu-kit: $(KIT_PROGRAMS) $(MODULES) ## put all that gpu-check needs into build/gpu-kit
	@test -n "$(MODULES)" || { echo "there is no GPU module to check: neither nvcc nor glslc was found"; false; }
	@rm -rf $(KIT) && mkdir -p $(KIT)
	@cp $^ tests/gpu/check $(KIT)
	@strip $(addprefix $(KIT)/,$(notdir $^))
	@ldd $(KIT_PROGRAMS) | awk '$$2 == "=>" && $$1 !~ /^lib(c|m|resolv)\.so/ { print $$3 }' \
		| sort -u | xargs cp -t $(KIT)
	@$(if $(VULKAN_SOURCES),cp -L "$$($(CC) -print-file-name=libvulkan.so.1)" $(KIT)/libvulkan.so.1)
	@du -sh $(KIT)

gpu-check: ## test and measure on this host's GPU, and write REPORT
	@if pkg-config --exists $(LIBRARIES) cmocka 2>/dev/null; then $(MAKE) gpu-kit; fi
	@test -x $(KIT)/check || { echo "run \`make test-packages gpu-kit\`, here or elsewhere, and bring $(KIT)"; false; }
	@$(KIT)/check $(REPORT)
