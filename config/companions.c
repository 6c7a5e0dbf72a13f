#include "config/companions.h"

#include <limits.h>
#include <stdlib.h>

#include "base/common.h"
#include "config/quant_label.h"
#include "engine/load/gguf.h"

// Of their names.
static const char *const HEAD_STARTS[COMPANION_KIND_COUNT] = {
    [COMPANION_MTP] = "mtp-", [COMPANION_EAGLE3] = "eagle3-"};

// For a projector, best first. Any other comes after these.
static const char *const PREFERRED_FORMATS[][2] = {
    {"F16", "FP16"}, {"BF16"}, {"F32", "FP32"}, {"Q8_0"}};

// A file's name, taken apart. Both Qwen3-VL-UD-Q4_K_XL.gguf and mmproj-qwen3_vl-f16.gguf have the
// subject "qwen3-vl".
typedef struct {
    char subject[NAME_MAX + 1], quant[NAME_MAX + 1];
} FileName;

// COMPANION_KIND_COUNT if it is none.
static CompanionKind companion_kind(const char *path) {
    GgufName name;
    if (gguf_is_projector(path)) return COMPANION_PROJECTOR;
    if (!gguf_parse_name(path, &name) || name.part_count != 1) return COMPANION_KIND_COUNT;
    CompanionKind kind = COMPANION_MTP;
    while (kind < COMPANION_KIND_COUNT &&
           strncasecmp(basename(path), HEAD_STARTS[kind], strlen(HEAD_STARTS[kind])) != 0)
        kind++;
    return kind;
}

bool companion_is_gguf(const char *path) {
    return companion_kind(path) != COMPANION_KIND_COUNT;
}

bool companion_is_mtp_safetensors(const char *name) {
    return text_is_listed(text_of(name),
                          "mtp.safetensors model-mtp.safetensors model_mtp.safetensors", ' ');
}

static bool is_separator(char letter) {
    return strchr("-._ ", letter);
}

static size_t projector_format_rank(Text label) {
    size_t rank = 0;
    while (rank < COUNT_OF(PREFERRED_FORMATS) &&
           !text_equal_in_any_case(label, text_of(PREFERRED_FORMATS[rank][0])) &&
           !(PREFERRED_FORMATS[rank][1] &&
             text_equal_in_any_case(label, text_of(PREFERRED_FORMATS[rank][1]))))
        rank++;
    return rank;
}

static long quant_bits(const char *quant) {
    return strtol(quant + strcspn(quant, "0123456789"), NULL, 10);
}

// The model's own quant is best. Next is a head with no label, which is its publisher's choice, and
// then the one with the nearest number of bits.
static size_t head_format_rank(const char *quant, const char *model_quant) {
    if (!strcasecmp(quant, model_quant)) return 0;
    return *quant ? 2 + (size_t)labs(quant_bits(quant) - quant_bits(model_quant)) : 1;
}

// Overwrites the word that marks a projector. LLaVA's files are NAME-mmproj-model-f16.gguf.
static void stem_blank_mark(char *stem) {
    char *mark = strcasestr(stem, "mmproj-model-");
    if (mark && mark != stem) memset(mark, '-', strlen("mmproj-model"));
    if ((mark = strcasestr(stem, "mmproj"))) memset(mark, '-', strlen("mmproj"));
}

// Overwrites the quant, and the word before it that says how it was made: UD-Q4_K_XL, i1-IQ2_M.
static void stem_blank_quant(char *stem, Text label) {
    size_t start = (size_t)(label.data - stem), end = start + label.size;
    if (start > 3 && is_separator(stem[start - 4]) &&
        (!strncasecmp(stem + start - 3, "UD", 2) || !strncasecmp(stem + start - 3, "i1", 2)))
        start -= 3;
    memset(stem + start, '-', end - start);
}

static FileName file_name_read(const char *path) {
    char stem[NAME_MAX + 1] = "";
    GgufName gguf;
    if (gguf_parse_name(basename(path), &gguf))
        memcpy(stem, gguf.stem.data, MIN(gguf.stem.size, NAME_MAX));
    stem_blank_mark(stem);
    CompanionKind kind = companion_kind(path);
    if (kind == COMPANION_MTP || kind == COMPANION_EAGLE3)
        memset(stem, '-', strlen(HEAD_STARTS[kind]));
    Text label = quant_label(text_of(stem));
    while (text_ends_with(label, TEXT("_"))) label.size--; // as in m_f16_mmproj.gguf
    FileName name = {0};
    memcpy(name.quant, label.data, label.size);
    if (label.size) stem_blank_quant(stem, label);
    size_t size = 0;
    for (const char *at = stem; *at; at++) {
        if (is_separator(*at)) continue;
        if (size && is_separator(at[-1])) name.subject[size++] = '-';
        name.subject[size++] = (char)tolower((unsigned char)*at);
    }
    return name;
}

static bool is_subject_of(const char *subject, const char *path) {
    FileName name = file_name_read(path);
    return !strcmp(subject, name.subject);
}

static size_t models_count_of_subject(const GgufFiles *files, const char *subject) {
    size_t count = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&files->models, const char *); i++)
        count += is_subject_of(subject, BUFFER_ITEMS(&files->models, const char *)[i]);
    return count;
}

typedef struct {
    const char *path;
    bool is_doubtful; // there are several models, and it is named for none
    size_t format_rank, folder_size;
} Candidate;

// After the format, the nearest folder counts, and then the plainest name.
static bool candidate_beats(const Candidate *a, const Candidate *b) {
    if (a->is_doubtful != b->is_doubtful) return b->is_doubtful;
    if (a->format_rank != b->format_rank) return a->format_rank < b->format_rank;
    if (a->folder_size != b->folder_size) return a->folder_size > b->folder_size;
    if (strlen(a->path) != strlen(b->path)) return strlen(a->path) < strlen(b->path);
    return strcmp(a->path, b->path) < 0;
}

Companions companions_choose(const char *model, const GgufFiles *files, CompanionPlace place) {
    Companions chosen = {0};
    size_t count = BUFFER_COUNT(&files->companions, const char *);
    if (!count) return chosen;
    FileName own = file_name_read(model);
    bool is_alone = place != COMPANION_LOOSE && models_count_of_subject(files, own.subject) ==
                                                    BUFFER_COUNT(&files->models, const char *);
    Candidate best[COMPANION_KIND_COUNT] = {0};
    for (size_t i = 0; i < count; i++) {
        const char *path = BUFFER_ITEMS(&files->companions, const char *)[i];
        CompanionKind kind = companion_kind(path);
        FileName name = file_name_read(path);
        bool is_named = *name.subject && !strcmp(name.subject, own.subject);
        size_t rank = kind == COMPANION_PROJECTOR ? projector_format_rank(text_of(name.quant))
                                                  : head_format_rank(name.quant, own.quant);
        Candidate next = {path, !is_named && !is_alone, rank, (size_t)(basename(path) - path)};
        if (kind == COMPANION_KIND_COUNT || strncmp(path, model, next.folder_size) != 0) continue;
        if (next.is_doubtful && (place != COMPANION_REPOSITORY ||
                                 (*name.subject && models_count_of_subject(files, name.subject))))
            continue;
        if (!best[kind].path || candidate_beats(&next, &best[kind])) best[kind] = next;
        chosen.paths[kind] = best[kind].path;
    }
    return chosen;
}

void gguf_files_free(GgufFiles *files) {
    buffer_free(&files->models);
    buffer_free(&files->companions);
}
