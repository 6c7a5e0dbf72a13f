# The media module's part for sound. It needs FFmpeg 4.4 or later; without that, nothing here is built.

FFMPEG_LIBRARIES := libavformat libavcodec libswresample libavutil
SOUND_SOURCES := $(wildcard engine/media/ffmpeg/*.c)
ifneq ($(shell pkg-config --exists 'libavformat >= 58.76' $(FFMPEG_LIBRARIES) 2>/dev/null && echo found),)
MODULES += $(BUILD)/pagoda-sound.so
MODULE_LINTS += $(SOUND_SOURCES:%.c=$(BUILD)/%.tidy)
FFMPEG_FLAGS := $(patsubst -I%,-isystem %,$(shell pkg-config --cflags-only-I $(FFMPEG_LIBRARIES)))
$(foreach source,$(SOUND_SOURCES),$(eval FLAGS_$(source) := $(FFMPEG_FLAGS)))

$(BUILD)/pagoda-sound.so: $(SOUND_SOURCES) engine/media/sound_parts.c base/error.c \
		$(wildcard engine/media/ffmpeg/*.h engine/media/sound*.h) engine/media/loader.h base/error.h
	@mkdir -p $(@D)
	@echo "ld $@"
	@$(CC) $(call flags_for,$<) $(LDFLAGS) -shared -fPIC -fvisibility=hidden $(filter %.c,$^) \
		$(shell pkg-config --libs $(FFMPEG_LIBRARIES)) -lm -o $@
endif
