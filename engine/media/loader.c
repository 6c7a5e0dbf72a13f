#include "engine/media/loader.h"

#include <dlfcn.h>
#include <pthread.h>

// It is found beside the program, through its run path.
static void load(MediaLibrary *library) {
    void *handle = dlopen(library->file, RTLD_LAZY);
    MediaStart *const *found = handle ? dlsym(handle, library->symbol) : NULL;
    library->version = found ? (*found)() : NULL;
    if (library->version)
        library->functions = found;
    else
        error_set(&library->problem, ERROR_SYSTEM, "%s (%s)", library->need,
                  found ? "that does not start" : dlerror());
}

bool media_library_load(MediaLibrary *library, Error *error) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!library->functions && !library->problem.kind) load(library);
    pthread_mutex_unlock(&lock);
    if (!library->functions) *error = library->problem;
    return library->functions;
}
