// Environment variables, read as huggingface_hub reads them. An empty one counts as unset.
//
// What these return lives in the environment or in the arena. Any thread may call them.
#pragma once

#include "base/arena.h"

const char *hub_variable(const char *name, const char *fallback);
// `name` if that variable is set, or else `older_name`.
const char *hub_first_set(const char *name, const char *older_name);
// For 1, ON, YES and TRUE, in any letter case.
bool hub_variable_is_true(const char *name);
// The home folder of `user`, or of this process if that is empty. NULL if there is none.
const char *hub_home(Arena *arena, Text user);
// The path in the variable `name`, with ~, ~USER, $NAME and ${NAME} expanded; or else `child` in
// `parent`. NULL if `parent` is, too.
const char *hub_path_variable(Arena *arena, const char *name, const char *parent,
                              const char *child);

// These are NULL if there is no home folder.
// $XDG_CACHE_HOME, or ~/.cache.
const char *hub_user_caches(Arena *arena);
// $HF_HOME, which holds the token and, as a rule, the cache.
const char *hub_own_folder(Arena *arena);
const char *hub_cache_folder(Arena *arena);
