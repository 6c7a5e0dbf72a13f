#include "server/hub/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "base/log.h"

static const double BAR_INTERVAL_SECONDS = 0.1, LINE_INTERVAL_SECONDS = 10;
static const char BAR[] = "==============================";

#define WIPE_LINE "\r\033[K"

HubSizeText hub_size_text(uint64_t size_bytes) {
    static const char *const UNITS[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    double size = (double)size_bytes;
    size_t unit = 0;
    while (size >= 1000) {
        size /= 1000;
        unit++;
    }
    HubSizeText result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit ? 1 : 0, size, UNITS[unit]);
    return result;
}

HubProgress hub_progress_start(const char *name, uint64_t done_bytes, uint64_t total_bytes) {
    if (done_bytes) {
        log_info("resuming %s at %s of %s", name, hub_size_text(done_bytes).text,
                 hub_size_text(total_bytes).text);
    } else {
        log_info("downloading %s (%s)", name, hub_size_text(total_bytes).text);
    }
    double now = clock_seconds();
    return (HubProgress){name, total_bytes, done_bytes, now, now, isatty(STDERR_FILENO)};
}

void hub_progress_update(HubProgress *progress, uint64_t done_bytes) {
    double now = clock_seconds();
    double interval = progress->on_terminal ? BAR_INTERVAL_SECONDS : LINE_INTERVAL_SECONDS;
    bool fills_bar = progress->on_terminal && done_bytes == progress->total_bytes;
    if (now - progress->shown_seconds < interval && !fills_bar) return;
    progress->shown_seconds = now;
    progress->first_bytes = MIN(progress->first_bytes, done_bytes); // the server may start over

    double share = (double)done_bytes / (double)progress->total_bytes;
    double rate = (double)(done_bytes - progress->first_bytes) /
                  MAX(now - progress->started_seconds, BAR_INTERVAL_SECONDS);
    char figures[64];
    snprintf(figures, sizeof figures, "%d%% of %s, %s/s", (int)(share * 100),
             hub_size_text(progress->total_bytes).text, hub_size_text((uint64_t)rate).text);
    if (progress->on_terminal) {
        int width = sizeof BAR - 1;
        fprintf(stderr, WIPE_LINE "[%-*.*s] %s", width, (int)(share * width), BAR, figures);
    } else {
        log_info("%s: %s", progress->name, figures);
    }
}

void hub_progress_stop(const HubProgress *progress) {
    if (progress->on_terminal) fputs(WIPE_LINE, stderr);
}
