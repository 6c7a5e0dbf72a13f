# The media module's part for pictures. It needs libvips 8.12 or later; without that, nothing here is built.

MEDIA_SOURCE := engine/media/vips/module.c
ifneq ($(shell pkg-config --atleast-version=8.12 vips 2>/dev/null && echo found),)
MODULES += $(BUILD)/pagoda-media.so
MODULE_LINTS += $(BUILD)/$(MEDIA_SOURCE:.c=.tidy)
FLAGS_$(MEDIA_SOURCE) := $(patsubst -I%,-isystem %,$(shell pkg-config --cflags-only-I vips))

$(BUILD)/pagoda-media.so: $(MEDIA_SOURCE) engine/media/module.h engine/media/layout.h engine/media/loader.h
	@mkdir -p $(@D)
	@echo "ld $@"
	@$(CC) $(call flags_for,$<) $(LDFLAGS) -shared -fPIC -fvisibility=hidden $< \
		$(shell pkg-config --libs vips) -o $@
endif
