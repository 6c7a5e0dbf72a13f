#include "engine/load/changes.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/common.h"

enum { CHUNK_BYTES = 64 << 10, SAMPLE_COUNT = 256, SAMPLE_BYTES = 256 };

static const char *const SIDE_FILES[] = {
    "config.json",
    "hf_quant_config.json",
    "generation_config.json",
    "tokenizer.json",
    "tekken.json",
    "tiktoken.model",
    "vocab.json",
    "added_tokens.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "model.safetensors.index.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
    "modules.json",
    "1_Pooling/config.json",
    "1_LogitScore/config.json",
    "2_Dense/config.json",
    "3_Dense/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "adapter_config.json",
    "preprocessor_config.json",
    "processor_config.json",
};

static uint64_t hash_add(uint64_t hash, uint64_t value) {
    return XXH3_64bits_withSeed(&value, sizeof value, hash);
}

// Of what `look` makes of each side file.
static uint64_t hash_side_files(const char *folder, uint64_t (*look)(const char *path)) {
    uint64_t hash = 0;
    for (size_t i = 0; i < COUNT_OF(SIDE_FILES); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", folder, SIDE_FILES[i]);
        hash = hash_add(hash, look(path));
    }
    return hash;
}

// ---- Stamps ----

// Every write moves the change time, which no program can set back.
uint64_t changes_stamp(const struct stat *status) {
    uint64_t marks[] = {status->st_dev, status->st_ino, status->st_size, status->st_ctim.tv_sec,
                        status->st_ctim.tv_nsec};
    return XXH3_64bits(marks, sizeof marks);
}

static uint64_t stamp_of_path(const char *path) {
    struct stat status;
    return stat(path, &status) ? 0 : changes_stamp(&status);
}

uint64_t changes_stamp_side_files(const char *folder) {
    return hash_side_files(folder, stamp_of_path);
}

void checkpoint_defer(Checkpoint *checkpoint) {
    ((Loader *)checkpoint)->is_deferred = true;
}

static bool loader_minds_side_files(const Loader *loader) {
    return loader->checkpoint.kind == CHECKPOINT_FOLDER && !loader->is_deferred;
}

static uint64_t loader_side_stamp(const Loader *loader) {
    return loader_minds_side_files(loader) ? changes_stamp_side_files(loader->checkpoint.path)
                                           : loader->side_stamp;
}

// Without its adapters'.
static bool loader_check_stamps(const Loader *loader, Error *error) {
    const char *path =
        loader_side_stamp(loader) == loader->side_stamp ? NULL : loader->checkpoint.path;
    for (size_t i = BUFFER_COUNT(&loader->files, WeightFile); i--;) {
        const WeightFile *file = &BUFFER_ITEMS(&loader->files, WeightFile)[i];
        if (stamp_of_path(file->path) != file->stamp) path = file->path;
    }
    return !path || error_set(error, ERROR_UNAVAILABLE, "%s has changed since it was opened", path);
}

bool checkpoint_check_unchanged(const Checkpoint *checkpoint, Error *error) {
    if (!checkpoint->has_files) return true;
    bool ok = loader_check_stamps((const Loader *)checkpoint, error);
    for (int i = 0; ok && i < checkpoint->adapter_count; i++)
        ok = checkpoint_check_unchanged(checkpoint->adapters[i], error);
    return ok && (!checkpoint->drafter || checkpoint_check_unchanged(checkpoint->drafter, error));
}

// ---- The description ----

// Of a file's size and its first `most_bytes`, or 0 if they cannot be read.
static uint64_t hash_file(int descriptor, uint64_t most_bytes) {
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status)) return 0;
    uint64_t hash = hash_add(0, (uint64_t)status.st_size);
    uint64_t end = MIN(most_bytes, (uint64_t)status.st_size);
    char chunk[CHUNK_BYTES];
    for (uint64_t offset = 0; offset < end; offset += sizeof chunk) {
        size_t size = MIN(sizeof chunk, end - offset);
        if (pread(descriptor, chunk, size, (off_t)offset) != (ssize_t)size) return 0;
        hash = XXH3_64bits_withSeed(chunk, size, hash);
    }
    return hash;
}

static uint64_t hash_path(const char *path) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    uint64_t hash = hash_file(descriptor, UINT64_MAX);
    if (descriptor >= 0) close(descriptor);
    return hash;
}

static uint64_t hash_samples(int descriptor, uint64_t hash) {
    off_t step = lseek(descriptor, 0, SEEK_END) / SAMPLE_COUNT;
    for (int i = 0; i < SAMPLE_COUNT; i++) {
        char sample[SAMPLE_BYTES];
        ssize_t size = pread(descriptor, sample, sizeof sample, i * step);
        hash = XXH3_64bits_withSeed(sample, (size_t)MAX(size, 0), hash);
    }
    return hash;
}

static uint64_t loader_describe(const Loader *loader) {
    uint64_t hash =
        loader_minds_side_files(loader) ? hash_side_files(loader->checkpoint.path, hash_path) : 0;
    for (size_t i = 0; i < BUFFER_COUNT(&loader->files, WeightFile); i++) {
        const WeightFile *file = &BUFFER_ITEMS(&loader->files, WeightFile)[i];
        uint64_t own = hash_file(file->descriptor, file->header_bytes);
        if (!own) return 0;
        hash = hash_add(hash, loader->is_deferred ? hash_samples(file->descriptor, own) : own);
    }
    return hash;
}

void changes_note_description(Loader *loader) {
    uint64_t description = loader_describe(loader);
    loader->description = loader_check_stamps(loader, &(Error){0}) ? description : 0;
}

// The stamps are taken before the last look, so a write that comes later is still noticed.
bool changes_accept_if_described_alike(Loader *loader, Error *error) {
    Error change;
    if (loader_check_stamps(loader, &change)) return true;
    WeightFile *files = BUFFER_ITEMS(&loader->files, WeightFile);
    size_t count = BUFFER_COUNT(&loader->files, WeightFile);
    loader->side_stamp = loader_side_stamp(loader);
    for (size_t i = 0; i < count; i++) {
        struct stat status;
        files[i].stamp = fstat(files[i].descriptor, &status) ? 0 : changes_stamp(&status);
    }
    if (loader->description && loader_describe(loader) == loader->description) return true;
    // So that they still count as changed.
    for (size_t i = 0; i < count; i++) files[i].stamp = ~files[i].stamp;
    *error = change;
    return false;
}
