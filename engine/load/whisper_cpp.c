// A file of whisper.cpp's, all little-endian, with no padding:
//
//   a Header, then the mel filters as f32, which are the same in every file
//   u32 token count; each token: u32 size, bytes
//   to the end, each tensor: a TensorHeader, u32 dimensions, the name, the data
#include "engine/load/whisper_cpp.h"

#include "base/common.h"
#include "engine/load/header_edit.h"
#include "engine/load/header_reader.h"
#include "engine/load/whisper_defaults.h"

#define MARK "lmgg" // "ggml" as a number

enum {
    FILTER_WIDTH = 201,    // the frequencies of a window of 400 samples
    VERSION_FACTOR = 1000, // a file's type is its blocks' version times this, plus its format
    BLOCK_VERSION = 2,     // that of GGUF's blocks
    LAST_FLOAT_TYPE = 1,
    MOST_TENSORS = 1 << 14, // large-v3 has 1,259
    MOST_NAME_BYTES = 256,
};

typedef struct {
    uint32_t position_count, width, head_count, layer_count;
} Stack;

typedef struct {
    char mark[4];
    uint32_t vocab_size;
    Stack encoder, decoder;
    uint32_t mel_count, type, filter_count, filter_width;
} Header;

typedef struct {
    uint32_t dimension_count, name_size, type;
} TensorHeader;

// In this order. A layer's names are those of OpenAI's own code.
static const struct {
    const char *from, *to;
} RENAMES[] = {
    {"encoder.", "model.encoder."},
    {"decoder.", "model.decoder."},
    {".blocks.", ".layers."},
    {".positional_embedding", ".embed_positions.weight"},
    {".token_embedding.", ".embed_tokens."},
    {".ln_post.", ".layer_norm."},
    {".ln.", ".layer_norm."},
    {".attn", ".self_attn"},
    {".cross_attn", ".encoder_attn"},
    {"attn_ln.", "attn_layer_norm."},
    {".query.", ".q_proj."},
    {".key.", ".k_proj."},
    {".value.", ".v_proj."},
    {".out.", ".out_proj."},
    {".mlp_ln.", ".final_layer_norm."},
    {".mlp.0.", ".fc1."},
    {".mlp.2.", ".fc2."},
};

static bool refuse(const HeaderReader *reader, const char *cause) {
    return error_set(reader->error, ERROR_UNSUPPORTED, "%s %s", reader->file->path, cause);
}

static bool read_header(HeaderReader *reader, Header *header) {
    if (!header_read_bytes(reader, header, sizeof *header) ||
        memcmp(header->mark, MARK, sizeof header->mark) != 0) {
        weight_file_refuse(reader->file, "whisper.cpp", reader->error);
        return false;
    }
    if (memmem(header, sizeof *header, "silero", strlen("silero")))
        return refuse(reader, "is whisper.cpp's detector of voices (VAD), and not a Whisper model; "
                              "pagoda finds pauses without it");
    if (header->filter_count != header->mel_count || header->filter_width != FILTER_WIDTH)
        return refuse(reader, "is in the older GGML format, and not a Whisper model");
    // Nothing in such a file tells it from the model that it was tuned from.
    if (strstr(basename(reader->file->path), "-tdrz"))
        return refuse(reader, "is for marking speakers' turns (tinydiarize), which is not "
                              "supported: use the model without -tdrz");
    if (header->type % VERSION_FACTOR > LAST_FLOAT_TYPE &&
        header->type / VERSION_FACTOR != BLOCK_VERSION)
        return refuse(reader, "has the quantized blocks of another version of whisper.cpp: "
                              "download or quantize it again");
    return true;
}

// One converter lists the end token too, which is left out.
static bool read_tokens(HeaderReader *reader, Json *list) {
    uint32_t count;
    if (!header_read_bytes(reader, &count, sizeof count)) return false;
    Json *tokens = header_make_items(reader, JSON_ARRAY, count, sizeof(uint32_t), list);
    if (!tokens) return false;
    for (size_t id = 0; id < count; id++) {
        uint32_t size;
        tokens[id].kind = JSON_STRING;
        if (!header_read_bytes(reader, &size, sizeof size) ||
            !header_read_text(reader, size, &tokens[id].text))
            return false;
        if (text_is(tokens[id].text, WHISPER_END_TOKEN)) list->count = MIN(list->count, id);
    }
    return true;
}

// The first converter wrote U+FFFD for each token that is a part of a character.
static bool check_byte_tokens(const HeaderReader *reader, const Json *list) {
    for (size_t id = 0; id < MIN(list->count, UINT8_MAX + 1); id++) {
        if (list->items[id].text.size != 1)
            return refuse(reader, "has a damaged vocabulary: download or convert it again");
    }
    return true;
}

static bool read_tensor(HeaderReader *reader) {
    Loader *loader = reader->loader;
    TensorHeader header;
    if (!header_read_bytes(reader, &header, sizeof header)) return false;
    if (!header.name_size || header.name_size > MOST_NAME_BYTES ||
        header.dimension_count > LOADER_MAX_DIMENSIONS)
        return header_damaged(reader, "a tensor has an impossible header");
    uint64_t dimensions[LOADER_MAX_DIMENSIONS] = {0};
    for (size_t i = 0; i < header.dimension_count; i++) {
        if (!header_read_bytes(reader, &dimensions[i], sizeof(uint32_t))) return false;
    }
    Tensor tensor = {.file = reader->file->index};
    if (!header_read_text(reader, header.name_size, &tensor.name)) return false;
    // Without its size, the next tensor cannot be found.
    if (!format_from_gguf(header.type, &tensor.format))
        return header_damaged(reader, "a tensor has an unknown format");
    tensor.offset = reader->position;
    size_t first = header.dimension_count == 2 && dimensions[0] == 1; // a convolution's bias
    if (!loader_add_tensor(loader, tensor, dimensions + first, header.dimension_count - first,
                           reader->error))
        return false;
    size_t count = BUFFER_COUNT(&loader->tensors, Tensor);
    if (count > MOST_TENSORS) return header_damaged(reader, "it has too many tensors");
    reader->position += tensor_size_bytes(&BUFFER_ITEMS(&loader->tensors, Tensor)[count - 1]);
    return weight_file_require(reader->file, reader->position, reader->error);
}

static bool read_tensors(HeaderReader *reader) {
    const WeightFile *file = reader->file;
    BUFFER_ITEMS(&reader->loader->files, WeightFile)[file->index].header_bytes = reader->position;
    if (reader->position == file->size_bytes)
        return refuse(reader,
                      "has no weights: it is cut short, or one of whisper.cpp's files for tests");
    while (reader->position < file->size_bytes) {
        if (!read_tensor(reader)) return false;
    }
    return true;
}

// 0 without such a tensor.
static size_t count_rows(const HeaderEdit *edit, const char *name) {
    const Tensor *tensor = header_find_tensor(edit, name);
    return tensor ? tensor->row_count : 0;
}

// The header lacks the width of the feed-forward networks. For the decoder's positions it may have
// a limit on answers instead.
static void print_keys(const HeaderEdit *edit, const Header *header, const Json *tokens,
                       Buffer *out) {
    const struct {
        const char *key;
        size_t value;
    } sizes[] = {
        {"vocab_size", header->vocab_size},
        {"num_mel_bins", header->mel_count},
        {"d_model", header->encoder.width},
        {"encoder_layers", header->encoder.layer_count},
        {"decoder_layers", header->decoder.layer_count},
        {"encoder_attention_heads", header->encoder.head_count},
        {"decoder_attention_heads", header->decoder.head_count},
        {"encoder_ffn_dim", count_rows(edit, "encoder.layers.0.fc1.weight")},
        {"decoder_ffn_dim", count_rows(edit, "decoder.layers.0.fc1.weight")},
        {"max_source_positions", header->encoder.position_count},
        {"max_target_positions", count_rows(edit, "decoder.embed_positions.weight")},
        {"eos_token_id", tokens->count},
        {"decoder_start_token_id", tokens->count + 1},
    };
    buffer_printf(out, "{\"model_type\": \"whisper\", \"tie_word_embeddings\": true, ");
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        buffer_printf(out, "\"%s\": %zu, ", sizes[i].key, sizes[i].value);
    WhisperModel model = {edit->loader->checkpoint.path, header->vocab_size,
                          header->encoder.layer_count, header->decoder.layer_count, tokens};
    whisper_defaults_print(&model, out);
    buffer_printf(out, "}");
}

static bool translate(Loader *loader, const Header *header, const Json *tokens, Error *error) {
    HeaderEdit edit = {loader};
    for (size_t i = 0; i < COUNT_OF(RENAMES); i++)
        header_rename_tensors(&edit, "", RENAMES[i].from, RENAMES[i].to);
    Buffer source = {0};
    print_keys(&edit, header, tokens, &source);
    const Json *keys =
        source.failed ? NULL : json_parse(&loader->arena, buffer_text(&source), error);
    buffer_free(&source);
    if (!keys) return error_memory(error);
    buffer_append(&edit.members, keys->items, keys->count * sizeof(Json));
    buffer_append(&edit.members, tokens, sizeof *tokens);
    return header_edit_finish(&edit, error);
}

bool whisper_cpp_read(Loader *loader, const WeightFile *file, Error *error) {
    HeaderReader reader = {.loader = loader, .file = file, .error = error};
    Header header;
    Json tokens = {.key = TEXT(WHISPER_CPP_TOKENS)};
    loader->checkpoint.kind = CHECKPOINT_WHISPER_CPP;
    loader->checkpoint.path = file->path;
    if (!read_header(&reader, &header)) return false;
    reader.position += (uint64_t)header.filter_count * FILTER_WIDTH * sizeof(float);
    return read_tokens(&reader, &tokens) && read_tensors(&reader) &&
           check_byte_tokens(&reader, &tokens) && translate(loader, &header, &tokens, error);
}

bool whisper_cpp_load(Loader *loader, const char *path, Error *error) {
    WeightFile file;
    return loader_open_file(loader, path, &file, error) && whisper_cpp_read(loader, &file, error);
}

// ---- Finding such files ----

bool whisper_cpp_parse_name(const char *path, Text *tag) {
    Text name = text_of(basename(path)), start = TEXT("ggml-"), end = TEXT(WHISPER_CPP_ENDING);
    if (!text_ends_with(name, end)) return false;
    *tag = text_slice(name, text_starts_with(name, start) ? start.size : 0, name.size - end.size);
    return true;
}

bool whisper_cpp_has_usual_name(const char *path) {
    return whisper_cpp_parse_name(path, &(Text){0}) && strstr(basename(path), "ggml");
}

bool whisper_cpp_is_called(const char *path, Text wanted) {
    Text tag, whole = text_of(path);
    if (!whisper_cpp_parse_name(path, &tag) || !wanted.size || wanted.size > whole.size)
        return false;
    size_t start = whole.size - wanted.size;
    return text_equal_in_any_case(wanted, tag) ||
           ((!start || path[start - 1] == '/') &&
            text_equal_in_any_case(wanted, text_slice(whole, start, whole.size)));
}

bool whisper_cpp_peek(const char *path, const RemoteFiles *remote, Error *error) {
    Loader *loader = loader_create(error);
    if (!loader) return false;
    loader->remote = remote;
    WeightFile file;
    HeaderReader reader = {.loader = loader, .file = &file, .error = error};
    bool ok = loader_open_file(loader, path, &file, error) && read_header(&reader, &(Header){0});
    checkpoint_close(&loader->checkpoint);
    return ok;
}

// whisper.cpp keeps its files for tests among the real ones.
bool whisper_cpp_is_model(const char *path) {
    Text tag;
    return whisper_cpp_parse_name(path, &tag) && !text_starts_with(tag, TEXT("for-tests-")) &&
           whisper_cpp_peek(path, NULL, &(Error){0});
}
