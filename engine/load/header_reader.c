#include "engine/load/header_reader.h"

#include <inttypes.h>

#include "base/common.h"

enum { MAX_HEADER_MIB = 512 }; // once parsed; the largest vocabularies take about 100

bool header_damaged(HeaderReader *reader, const char *fault) {
    return error_set(reader->error, ERROR_INVALID, "%s is damaged: %s near byte %" PRIu64,
                     reader->file->path, fault, reader->position);
}

bool header_read_bytes(HeaderReader *reader, void *bytes, size_t size) {
    const WeightFile *file = reader->file;
    uint64_t start = reader->position;
    reader->position += size;
    if (reader->position > reader->window_end) {
        if (!weight_file_require(file, reader->position, reader->error)) return false;
        if (size > sizeof reader->window)
            return weight_file_read(file, start, size, bytes, reader->error);
        size_t fill_bytes = MIN(sizeof reader->window, file->size_bytes - start);
        if (!weight_file_read(file, start, fill_bytes, reader->window, reader->error)) return false;
        reader->window_start = start;
        reader->window_end = start + fill_bytes;
    }
    memcpy(bytes, reader->window + (start - reader->window_start), size);
    return true;
}

bool header_expect(HeaderReader *reader, uint64_t count, size_t file_bytes, size_t memory_bytes) {
    if (count > UINT32_MAX) return header_damaged(reader, "it has an impossible count");
    if (!weight_file_require(reader->file, reader->position + count * file_bytes, reader->error))
        return false;
    size_t total_bytes = reader->loader->arena.used_bytes + count * memory_bytes;
    if (total_bytes >> 20 < MAX_HEADER_MIB) return true;
    return error_set(reader->error, ERROR_UNSUPPORTED,
                     "the header of %s needs more than the limit of %d MiB", reader->file->path,
                     MAX_HEADER_MIB);
}

bool header_read_text(HeaderReader *reader, uint64_t size, Text *text) {
    if (!header_expect(reader, size, 1, 1)) return false;
    char *data = ARENA_NEW(&reader->loader->arena, char, size + 1);
    if (!data) return error_memory(reader->error);
    *text = (Text){data, size};
    return header_read_bytes(reader, data, size);
}

Json *header_make_items(HeaderReader *reader, JsonKind kind, uint64_t count, size_t file_bytes,
                        Json *json) {
    if (!header_expect(reader, count, file_bytes, sizeof(Json))) return NULL;
    Json *items = ARENA_NEW(&reader->loader->arena, Json, count);
    if (!items) error_memory(reader->error);
    json->kind = kind;
    json->count = count;
    json->items = items;
    return items;
}
