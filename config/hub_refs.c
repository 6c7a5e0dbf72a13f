#include "config/hub_refs.h"

#include <fts.h>

static int compare_names(const FTSENT **left, const FTSENT **right) {
    return strcmp((*left)->fts_name, (*right)->fts_name);
}

static void refs_list_below(char *root, Text commit, Arena *arena, Buffer *revisions) {
    FTS *walk = root ? fts_open((char *[]){root, NULL}, FTS_LOGICAL, compare_names) : NULL;
    revisions->failed |= !walk;
    for (const FTSENT *entry; walk && (entry = fts_read(walk));) {
        Buffer content = {0};
        if (entry->fts_info == FTS_F && entry->fts_level != FTS_ROOTLEVEL &&
            buffer_read_file(&content, entry->fts_path, HUB_MAX_REF_BYTES, &(Error){0}) &&
            text_equal(text_trim(buffer_text(&content)), commit)) {
            const char *revision = arena_copy(arena, text_of(entry->fts_path + strlen(root) + 1));
            revisions->failed |= !revision;
            buffer_append(revisions, &revision, sizeof revision);
        }
        buffer_free(&content);
    }
    if (walk) fts_close(walk);
}

void hub_refs_list(const char *folder, Text commit, Arena *arena, Buffer *revisions) {
    refs_list_below(arena_printf(arena, "%s/refs", folder), commit, arena, revisions);
    refs_list_below(arena_printf(arena, "%s/" HUB_REFS_OF_COMMITS, folder), commit, arena,
                    revisions);
}

const char *hub_refs_find_other(const char *path, Arena *arena) {
    const char *repository = strstr(path, "/models--");
    const char *end = repository ? strstr(repository, "/snapshots/") : NULL;
    const char *folder = end ? arena_copy(arena, (Text){path, (size_t)(end - path)}) : NULL;
    if (!folder) return NULL;
    Text rest = text_of(end + strlen("/snapshots/"));
    Buffer list = {0};
    hub_refs_list(folder, text_take_until(&rest, '/'), arena, &list);
    const char **revisions = BUFFER_ITEMS(&list, const char *),
               *other = list.size ? *revisions : NULL;
    for (size_t i = 0; i < BUFFER_COUNT(&list, const char *); i++) {
        if (strcmp(revisions[i], "main") == 0) other = NULL;
    }
    buffer_free(&list);
    return other;
}
