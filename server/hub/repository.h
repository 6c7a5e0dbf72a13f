// What the parts of the hub client share: one repository at one commit, during one fetch. A model
// in Ollama's registry counts as a repository too, whose files are its blobs.
//
// The fetch owns it, and every string lives in its arena. One thread at a time.
#pragma once

#include "base/json.h"
#include "config/model_reference.h"
#include "config/settings.h"
#include "server/hub/watcher.h"

#define HUB_DEFAULT_ENDPOINT "https://huggingface.co"

enum { HUB_SHA1_DIGITS = 40, HUB_SHA256_DIGITS = 64 };

typedef struct {
    const char *name; // its path in the repository
    // In hex: the SHA-256 of a large file, or git's SHA-1 of a small one. NULL in a list of the
    // files that the cache already has.
    const char *hash;
    uint64_t size_bytes;
    bool is_drafter; // its header has shown that
} HubFile;

// The bytes of a file that a preview fetched last.
typedef struct {
    const HubFile *file;
    uint64_t start;
    Buffer bytes;
} HubWindow;

// What a repository is fetched for.
typedef enum {
    HUB_MODEL,
    HUB_DRAFTER,   // a head or a draft model that was named
    HUB_ASSISTANT, // Gemma 4's, which was guessed from its model's name
} HubRole;

typedef struct {
    Arena arena;
    HubRole role;
    bool is_registry;
    bool is_unknown;      // the endpoint has answered that it has no such repository
    const char *name;     // OWNER/REPO
    const char *revision; // a branch, a tag or a commit
    const char *endpoint; // with no final slash
    const char *token;    // or NULL
    // At most one is set, and then the system's certificates are not trusted.
    const char *ca_file, *ca_folder;
    const char *offline_cause; // the flag or variable that forbids the network, or NULL
    bool tries_once;           // to list the files, since there is a copy to fall back on
    bool is_optional;          // likewise, and briefly, since a model can start without them
    bool is_pull;              // it goes to the hub even if the cache has a copy
    long stall_seconds;
    const char *overrides; // of the model's keys, for the preview
    HubWatcher watcher;
    const char *folder, *lock_folder; // the repository's places in the cache
    const char *commit, *snapshot;    // and that commit's folder
    Buffer files;                     // of HubFile
    HubWindow window;
    bool wants[COMPANION_KIND_COUNT];
    const char *file_name; // of the model that was taken last; NULL for a folder of safetensors
} HubRepository;

// Finds the cache, the endpoint and the token as Hugging Face's own tools do, unless the settings
// give them. Close the repository also if this fails.
bool hub_repository_open(HubRepository *repository, const Settings *settings,
                         const ModelReference *reference, Error *error);
// Sets up only what it takes to reach `endpoint`, without a token.
bool hub_repository_start(HubRepository *repository, const Settings *settings, const char *endpoint,
                          Error *error);
void hub_repository_close(HubRepository *repository);
bool hub_repository_set_commit(HubRepository *repository, Text commit, Error *error);
// Where the file `name` is, or will be, in the snapshot. NULL if memory runs out.
char *hub_repository_path(HubRepository *repository, const char *name);
const HubFile *hub_repository_find(const HubRepository *repository, const char *name);
// Tells the watcher how much of `file` there is.
void hub_repository_report(const HubRepository *repository, const HubFile *file,
                           uint64_t done_bytes);
bool hub_is_hash(Text text, size_t digit_count);
// Reads a short file such as a token or a ref, without the space around it. Empty if it cannot.
Text hub_read_word(Arena *arena, const char *path);
