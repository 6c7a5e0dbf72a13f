// A GGUF file, all little-endian:
//
//   "GGUF", u32 version, u64 tensor count, u64 key count
//   each key:    string, u32 type, value
//   each tensor: string, u32 dimension count, u64 dimensions, u32 type, u64 offset into the data
//   padding to the alignment, then the data
//
// A string is a u64 size and bytes. An array is a u32 type, a u64 count and values.
#include "engine/load/gguf.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/common.h"
#include "engine/load/header_reader.h"
#include "engine/load/ollama.h"

enum {
    GGUF_DEFAULT_ALIGNMENT = 32,
    GGUF_MAX_ARRAY_DEPTH = 8,
    GGUF_PART_DIGITS = 5,
};

typedef enum {
    VALUE_U8,
    VALUE_I8,
    VALUE_U16,
    VALUE_I16,
    VALUE_U32,
    VALUE_I32,
    VALUE_F32,
    VALUE_BOOL,
    VALUE_STRING,
    VALUE_ARRAY,
    VALUE_U64,
    VALUE_I64,
    VALUE_F64,
    VALUE_TYPE_COUNT,
} ValueType;

// For strings and arrays, the size of an empty one.
static const uint8_t VALUE_BYTES[VALUE_TYPE_COUNT] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};

// Names for the message that refuses a type which is no Format.
static const char *const OTHER_TYPES[] = {
    [9] = "Q8_1",
    [15] = "Q8_K",
    [24] = "I8",
    [25] = "I16",
    [26] = "I32",
    [27] = "I64",
    [28] = "F64",
    [31] = "Q4_0_4_4",
    [32] = "Q4_0_4_8",
    [33] = "Q4_0_8_8",
    [34] = "TQ1_0",
    [35] = "TQ2_0",
    [36] = "I2_S",
    [41] = "Q1_0",
    [42] = "Q2_0",
    // ik_llama.cpp's own:
    [133] = "Q6_0",
    [134] = "IQ1_BN",
    [135] = "IQ2_BN",
    [137] = "IQ2_K",
    [138] = "IQ3_K",
    [139] = "IQ4_K",
    [140] = "IQ5_K",
    [141] = "IQ6_K",
    [144] = "IQ4_KS",
    [145] = "IQ2_KS",
    [146] = "IQ4_KSS",
    [151] = "Q8_KV",
    [152] = "IQ5_KS",
    [153] = "IQ2_KT",
    [154] = "IQ3_KT",
    [155] = "IQ4_KT",
    [156] = "IQ3_KS",
    [157] = "IQ2_KL",
    [158] = "IQ1_KT",
};

static bool reader_string(HeaderReader *reader, Text *text) {
    uint64_t size;
    return header_read_bytes(reader, &size, sizeof size) && header_read_text(reader, size, text);
}

static bool reader_type(HeaderReader *reader, uint32_t *type) {
    if (!header_read_bytes(reader, type, sizeof *type)) return false;
    return *type < VALUE_TYPE_COUNT || header_damaged(reader, "it has an unknown type of value");
}

static bool reader_scalar(HeaderReader *reader, ValueType type, Json *json) {
    union {
        uint64_t u64;
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        float f32;
        double f64;
    } value = {0};
    if (!header_read_bytes(reader, &value, VALUE_BYTES[type])) return false;
    json->kind = type == VALUE_BOOL ? JSON_BOOL : JSON_NUMBER;
    switch (type) {
    case VALUE_BOOL: json->boolean = value.u64 != 0; break;
    case VALUE_I8: json->number = value.i8; break;
    case VALUE_I16: json->number = value.i16; break;
    case VALUE_I32: json->number = value.i32; break;
    case VALUE_I64: json->number = (double)value.i64; break;
    case VALUE_F32: json->number = value.f32; break;
    case VALUE_F64: json->number = value.f64; break;
    default: json->number = (double)value.u64;
    }
    return true;
}

static bool reader_value(HeaderReader *reader, ValueType type, int depth, Json *json) {
    if (type == VALUE_STRING) {
        json->kind = JSON_STRING;
        return reader_string(reader, &json->text);
    }
    if (type != VALUE_ARRAY) return reader_scalar(reader, type, json);
    if (depth == GGUF_MAX_ARRAY_DEPTH) return header_damaged(reader, "its arrays nest too deeply");
    uint32_t item_type;
    uint64_t count;
    if (!reader_type(reader, &item_type) || !header_read_bytes(reader, &count, sizeof count))
        return false;
    Json *items = header_make_items(reader, JSON_ARRAY, count, VALUE_BYTES[item_type], json);
    if (!items) return false;
    for (size_t i = 0; i < count; i++) {
        if (!reader_value(reader, item_type, depth + 1, &items[i])) return false;
    }
    return true;
}

static bool reader_member(HeaderReader *reader, Json *member) {
    uint32_t type;
    return reader_string(reader, &member->key) && reader_type(reader, &type) &&
           reader_value(reader, type, 0, member);
}

static bool reader_metadata(HeaderReader *reader, uint64_t count, Json *object) {
    Json *members =
        header_make_items(reader, JSON_OBJECT, count, VALUE_BYTES[VALUE_STRING], object);
    if (!members) return false;
    for (size_t i = 0; i < count; i++) {
        if (!reader_member(reader, &members[i])) return false;
    }
    return true;
}

static bool reader_tensor(HeaderReader *reader) {
    Tensor tensor = {.file = reader->file->index};
    uint32_t dimension_count, type;
    uint64_t dimensions[LOADER_MAX_DIMENSIONS];
    if (!reader_string(reader, &tensor.name) ||
        !header_read_bytes(reader, &dimension_count, sizeof dimension_count))
        return false;
    if (dimension_count > LOADER_MAX_DIMENSIONS)
        return header_damaged(reader, "a tensor has too many dimensions");
    if (!header_read_bytes(reader, dimensions, dimension_count * sizeof *dimensions) ||
        !header_read_bytes(reader, &type, sizeof type) ||
        !header_read_bytes(reader, &tensor.offset, sizeof tensor.offset))
        return false;
    if (!format_from_gguf(type, &tensor.format)) {
        const char *name = type < COUNT_OF(OTHER_TYPES) ? OTHER_TYPES[type] : NULL;
        tensor.unsupported_type =
            name ?: arena_printf(&reader->loader->arena, "GGML type %" PRIu32, type);
        if (!tensor.unsupported_type) return error_memory(reader->error);
    }
    return loader_add_tensor(reader->loader, tensor, dimensions, dimension_count, reader->error);
}

static bool reader_tensors(HeaderReader *reader, uint64_t count, const Json *metadata) {
    const Json *declared = json_get(metadata, "general.alignment");
    int64_t alignment = GGUF_DEFAULT_ALIGNMENT;
    if (declared && (!json_integer(declared, &alignment) || alignment < 1 || alignment > INT32_MAX))
        return header_damaged(reader, "general.alignment is out of range");
    if (!header_expect(reader, count, VALUE_BYTES[VALUE_STRING], sizeof(Tensor))) return false;
    Buffer *tensors = &reader->loader->tensors;
    size_t first = BUFFER_COUNT(tensors, Tensor);
    for (size_t i = 0; i < count; i++) {
        if (!reader_tensor(reader)) return false;
    }
    uint64_t data_start = ROUND_UP(reader->position, (uint64_t)alignment);
    WeightFile *files = BUFFER_ITEMS(&reader->loader->files, WeightFile);
    files[reader->file->index].header_bytes = reader->position;
    for (size_t i = 0; i < count; i++)
        BUFFER_ITEMS(tensors, Tensor)[first + i].offset += data_start;
    return true;
}

typedef struct __attribute__((packed)) {
    uint32_t version;
    uint64_t tensor_count, key_count;
} Header;

static bool reader_header(HeaderReader *reader, Header *header) {
    char magic[4];
    if (!header_read_bytes(reader, magic, sizeof magic) ||
        memcmp(magic, "GGUF", sizeof magic) != 0) {
        weight_file_refuse(reader->file, "GGUF", reader->error);
        return false;
    }
    if (!header_read_bytes(reader, header, sizeof *header)) return false;
    if (header->version == 2 || header->version == 3) return true;
    bool big_endian = header->version && (header->version & 0xffff) == 0;
    return error_set(reader->error, ERROR_UNSUPPORTED,
                     "%s is %sGGUF version %" PRIu32
                     ", and only little-endian versions 2 and 3 are supported",
                     reader->file->path, big_endian ? "big-endian " : "",
                     big_endian ? __builtin_bswap32(header->version) : header->version);
}

bool gguf_read(Loader *loader, const WeightFile *file, const Json **metadata, Error *error) {
    HeaderReader reader = {.loader = loader, .file = file, .error = error};
    Header header;
    if (!reader_header(&reader, &header)) return false;
    Json *object = ARENA_NEW(&loader->arena, Json, 1);
    if (!object) return error_memory(error);
    *metadata = object;
    return reader_metadata(&reader, header.key_count, object) &&
           reader_tensors(&reader, header.tensor_count, object);
}

// Reads no further than it must, which is as a rule the first key. Empty if there is none.
static Text reader_architecture(HeaderReader *reader) {
    Header header;
    if (!reader_header(reader, &header)) return TEXT("");
    Json member = {0};
    for (uint64_t i = 0; i < header.key_count && reader_member(reader, &member); i++) {
        if (text_is(member.key, "general.architecture"))
            return ollama_standard_architecture(json_text(&member));
    }
    return TEXT("");
}

void gguf_peek_architecture(const char *path, const RemoteFiles *remote,
                            char name[GGUF_ARCHITECTURE_SIZE]) {
    Error ignored;
    *name = 0;
    Loader *loader = loader_create(&ignored);
    if (!loader) return;
    loader->remote = remote;
    WeightFile file;
    HeaderReader reader = {.loader = loader, .file = &file, .error = &ignored};
    Text stated =
        loader_open_file(loader, path, &file, &ignored) ? reader_architecture(&reader) : TEXT("");
    snprintf(name, GGUF_ARCHITECTURE_SIZE, "%.*s", TEXT_ARGS(stated));
    checkpoint_close(&loader->checkpoint);
}

bool gguf_is_drafter(const char *path, const RemoteFiles *remote) {
    char name[GGUF_ARCHITECTURE_SIZE];
    gguf_peek_architecture(path, remote, name);
    return text_is_listed(text_of(name), "eagle3|dflash|gemma4-assistant", '|');
}

// ---- Split models ----

// Where `path` ends in `pattern`, in which '#' is any digit and letter case is ignored; or NULL.
static const char *gguf_find_ending(const char *path, const char *pattern) {
    if (strlen(path) < strlen(pattern)) return NULL;
    const char *ending = path + strlen(path) - strlen(pattern);
    for (size_t i = 0; pattern[i]; i++) {
        int letter = tolower((unsigned char)ending[i]);
        if (pattern[i] == '#' ? !isdigit(letter) : letter != pattern[i]) return NULL;
    }
    return ending;
}

bool gguf_parse_name(const char *path, GgufName *name) {
    const char *ending = gguf_find_ending(path, "-#####-of-#####.gguf");
    if (ending) {
        char *after;
        name->part = (int)strtol(ending + 1, &after, 10);
        name->part_count = (int)strtol(after + strlen("-of-"), NULL, 10);
    } else {
        ending = gguf_find_ending(path, ".gguf");
        name->part = name->part_count = 1;
    }
    if (ending) name->stem = (Text){path, (size_t)(ending - path)};
    return ending != NULL;
}

char *gguf_part_path(Arena *arena, const GgufName *name, int part) {
    const char *after_part = name->stem.data + name->stem.size + 1 + GGUF_PART_DIGITS;
    return arena_printf(arena, "%.*s-%0*d%s", (int)name->stem.size, name->stem.data,
                        GGUF_PART_DIGITS, part, after_part);
}

bool gguf_is_model(const char *path) {
    static const char *const DRAFTER_PREFIXES[] = {"mtp-", "eagle3-", "dflash-", "dspark-"};
    const char *name = basename(path);
    for (size_t i = 0; i < COUNT_OF(DRAFTER_PREFIXES); i++) {
        if (strncasecmp(name, DRAFTER_PREFIXES[i], strlen(DRAFTER_PREFIXES[i])) == 0) return false;
    }
    return !strcasestr(path, "mmproj") && !gguf_find_ending(path, "imatrix.gguf");
}

bool gguf_is_projector(const char *path) {
    GgufName name;
    return gguf_parse_name(path, &name) && name.part_count == 1 &&
           strcasestr(basename(path), "mmproj");
}

static bool gguf_load_part(Loader *loader, const char *path, int part, int part_count,
                           Error *error) {
    WeightFile file;
    const Json *metadata = NULL;
    if (!loader_open_file(loader, path, &file, error)) {
        if (part_count == 1 || error->kind != ERROR_NOT_FOUND) return false;
        return error_set(error, ERROR_NOT_FOUND, "part %d of %d of the model is missing: %s", part,
                         part_count, path);
    }
    if (!gguf_read(loader, &file, &metadata, error)) return false;
    if (part == 1) {
        loader->checkpoint.path = path;
        loader->checkpoint.metadata = metadata;
    }
    int64_t own_index = part - 1, own_count = part_count;
    json_integer(json_get(metadata, "split.no"), &own_index);
    json_integer(json_get(metadata, "split.count"), &own_count);
    // Merging parts leaves a count of zero.
    if (own_count == 0 || (own_index == part - 1 && own_count == part_count)) return true;
    return error_set(error, ERROR_INVALID,
                     "%s is part %" PRIu64 " of %" PRId64
                     " of a split model, but is not named NAME-%05" PRIu64 "-of-%05" PRId64 ".gguf",
                     path, (uint64_t)own_index + 1, own_count, (uint64_t)own_index + 1, own_count);
}

bool gguf_load(Loader *loader, const char *path, Error *error) {
    loader->checkpoint.kind = CHECKPOINT_GGUF;
    GgufName name;
    if (!gguf_parse_name(path, &name) || name.part_count < 2)
        return gguf_load_part(loader, path, 1, 1, error);
    for (int part = 1; part <= name.part_count; part++) {
        const char *part_path = gguf_part_path(&loader->arena, &name, part);
        if (!part_path) return error_memory(error);
        if (!gguf_load_part(loader, part_path, part, name.part_count, error)) return false;
    }
    return true;
}
