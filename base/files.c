#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#define XXH_INLINE_ALL // a GPU module links no library for it
#include <xxhash.h>

bool files_make_parents(const char *path, mode_t mode, Error *error) {
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        char parent[PATH_MAX];
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        if (mkdir(parent, mode) && errno != EEXIST)
            return error_errno(error, "cannot create %s", parent);
    }
    return true;
}

static bool cache_path(const char *name, char path[PATH_MAX], Error *error) {
    const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    bool has_caches = caches && *caches;
    if (!has_caches && !(home && *home))
        return error_set(error, ERROR_NOT_FOUND, "neither XDG_CACHE_HOME nor HOME is set");
    return snprintf(path, PATH_MAX, "%s%s/pagoda/%s", has_caches ? caches : home,
                    has_caches ? "" : "/.cache", name) < PATH_MAX ||
           error_set(error, ERROR_INVALID, "the path of the cache folder is too long");
}

bool files_replace(const char *path, Text contents, Error *error) {
    char draft[PATH_MAX + 8];
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    int file = mkostemp(draft, O_CLOEXEC);
    if (file < 0) return error_errno(error, "cannot write %s", path);
    errno = ENOSPC; // a short write sets none
    bool ok = write(file, contents.data, contents.size) == (ssize_t)contents.size;
    if (!close(file) && ok && !rename(draft, path)) return true;
    error_errno(error, "cannot write %s", path);
    unlink(draft);
    return false;
}

bool files_write_cache(const char *name, const void *contents, size_t size_bytes, Error *error) {
    char path[PATH_MAX];
    if (!cache_path(name, path, error) || !files_make_parents(path, 0700, error)) return false;
    uint64_t hash = XXH3_64bits(contents, size_bytes);
    Buffer whole = {0};
    buffer_append(&whole, contents, size_bytes);
    buffer_append(&whole, &hash, sizeof hash);
    bool ok = whole.failed ? error_memory(error) : files_replace(path, buffer_text(&whole), error);
    buffer_free(&whole);
    return ok;
}

bool files_read_cache(const char *name, size_t limit_bytes, Buffer *contents) {
    char path[PATH_MAX];
    Error error;
    if (!cache_path(name, path, &error) ||
        !buffer_read_file(contents, path, limit_bytes + sizeof(uint64_t), &error) ||
        contents->size <= sizeof(uint64_t))
        return false;
    size_t size_bytes = contents->size - sizeof(uint64_t);
    uint64_t hash = XXH3_64bits(contents->data, size_bytes);
    bool is_sound = !memcmp(contents->data + size_bytes, &hash, sizeof hash);
    buffer_truncate(contents, size_bytes);
    return is_sound;
}
