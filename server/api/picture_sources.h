// Gets the file that a picture's address stands for: from base64, from the operator's folder, or
// from a host that the operator has named. Any thread may call these. Errors say what is wrong with
// the address, to follow its field's name.
#pragma once

#include "base/buffer.h"

enum { FETCH_MOST_REDIRECTS = 5, FETCH_SECONDS = 30 };

// NULL allows none.
typedef struct {
    const char *hosts; // HOST[:PORT], with commas between
    const char *folder;
} PictureSources;

// Whether getting it may have to wait for a disk or a network.
bool picture_source_is_outside(Text address);
// Fills an empty buffer. It gives up on a host at `deadline_seconds`, by clock_seconds.
bool picture_source_read(const PictureSources *sources, Text address, double deadline_seconds,
                         Buffer *file, Error *error);
