#include "config/hub_variables.h"

#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buffer.h"
#include "config/values.h"

const char *hub_variable(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

const char *hub_first_set(const char *name, const char *older_name) {
    return hub_variable(name, NULL) ? name : older_name;
}

bool hub_variable_is_true(const char *name) {
    return value_is_among("1|on|yes|true", hub_variable(name, ""));
}

const char *hub_home(Arena *arena, Text user) {
    const char *home = hub_variable("HOME", NULL), *name = arena_copy(arena, user);
    if (!user.size && home) return home;
    struct passwd entry, *found = NULL;
    char strings[4096];
    if (!user.size) {
        getpwuid_r(getuid(), &entry, strings, sizeof strings, &found);
    } else if (name) {
        getpwnam_r(name, &entry, strings, sizeof strings, &found);
    }
    return found ? arena_copy(arena, text_of(found->pw_dir)) : NULL;
}

// Appends the value of the $NAME or ${NAME} at `at`, or the dollar sign itself if that variable is
// not set. Returns where the text goes on.
static const char *path_append_variable(Buffer *path, Arena *arena, const char *at) {
    bool is_braced = at[1] == '{';
    const char *start = at + 1 + is_braced, *end = start;
    while (isalnum((unsigned char)*end) || *end == '_') end++;
    const char *name = arena_copy(arena, (Text){start, (size_t)(end - start)});
    const char *value = name && (!is_braced || *end == '}') ? getenv(name) : NULL;
    path->failed |= !name;
    buffer_append_text(path, text_of(value ?: "$"));
    return value ? end + is_braced : at + 1;
}

const char *hub_path_variable(Arena *arena, const char *name, const char *parent,
                              const char *child) {
    const char *at = hub_variable(name, NULL);
    if (!at) return parent ? arena_printf(arena, "%s/%s", parent, child) : NULL;
    Buffer path = {0};
    size_t first_size = strcspn(at, "/");
    const char *home = *at == '~' ? hub_home(arena, (Text){at + 1, first_size - 1}) : NULL;
    if (home) {
        buffer_append_text(&path, text_of(home));
        at += first_size;
    }
    while (*at) {
        size_t size = strcspn(at, "$");
        buffer_append(&path, at, size);
        at = at[size] ? path_append_variable(&path, arena, at + size) : at + size;
    }
    const char *expanded = path.failed ? NULL : arena_copy(arena, buffer_text(&path));
    buffer_free(&path);
    return expanded;
}

const char *hub_user_caches(Arena *arena) {
    return hub_path_variable(arena, "XDG_CACHE_HOME", hub_home(arena, TEXT("")), ".cache");
}

const char *hub_own_folder(Arena *arena) {
    return hub_path_variable(arena, "HF_HOME", hub_user_caches(arena), "huggingface");
}

const char *hub_cache_folder(Arena *arena) {
    return hub_path_variable(arena, hub_first_set("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"),
                             hub_own_folder(arena), "hub");
}
