// Loads the shared objects of the media module. They hold large libraries, so each is loaded when
// a model first needs it, and then stays. Any thread may call this.
#pragma once

#include "base/error.h"

// What every such object's table of functions begins with. It is called once, before all else, and
// returns the library's name and version, or NULL.
typedef const char *MediaStart(void);

typedef struct {
    const char *file, *symbol;
    const char *need; // how the error begins
    // The rest is the loader's.
    const void *functions;
    const char *version;
    Error problem;
} MediaLibrary;

// Only the first call tries, and later ones give its result.
bool media_library_load(MediaLibrary *library, Error *error);
