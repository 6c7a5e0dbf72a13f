// A download's progress on standard error: a bar on a terminal, and a few plain lines elsewhere.
// It borrows the name. One thread at a time.
#pragma once

#include "base/common.h"

typedef struct {
    const char *name;
    uint64_t total_bytes, first_bytes;
    double started_seconds, shown_seconds;
    bool on_terminal;
} HubProgress;

typedef struct {
    char text[16];
} HubSizeText;

// Such as "269.1 MB".
HubSizeText hub_size_text(uint64_t size_bytes);

HubProgress hub_progress_start(const char *name, uint64_t done_bytes, uint64_t total_bytes);
void hub_progress_update(HubProgress *progress, uint64_t done_bytes);
// Wipes the bar, so that the next message starts on a clean line.
void hub_progress_stop(const HubProgress *progress);
