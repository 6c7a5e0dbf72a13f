#include "config/projector.h"

#include <limits.h>

#include "base/common.h"
#include "config/quant_label.h"
#include "engine/load/gguf.h"

// Best first. Any other comes after these.
static const char *const PREFERRED_FORMATS[][2] = {
    {"F16", "FP16"}, {"BF16"}, {"F32", "FP32"}, {"Q8_0"}};

// A file's name, taken apart. Both Qwen3-VL-UD-Q4_K_XL.gguf and mmproj-qwen3_vl-f16.gguf have the
// subject "qwen3-vl".
typedef struct {
    char subject[NAME_MAX + 1];
    size_t format_rank;
} FileName;

static bool is_separator(char letter) {
    return strchr("-._ ", letter);
}

static size_t format_rank(Text label) {
    size_t rank = 0;
    while (rank < COUNT_OF(PREFERRED_FORMATS) &&
           !text_equal_in_any_case(label, text_of(PREFERRED_FORMATS[rank][0])) &&
           !(PREFERRED_FORMATS[rank][1] &&
             text_equal_in_any_case(label, text_of(PREFERRED_FORMATS[rank][1]))))
        rank++;
    return rank;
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
    Text label = quant_label(text_of(stem));
    while (text_ends_with(label, TEXT("_"))) label.size--; // as in m_f16_mmproj.gguf
    FileName name = {.format_rank = format_rank(label)};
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

static size_t models_count_of_subject(const ProjectorFiles *files, const char *subject) {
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

const char *projector_choose(const char *model, const ProjectorFiles *files, ProjectorPlace place) {
    size_t count = BUFFER_COUNT(&files->projectors, const char *);
    if (!count) return NULL;
    FileName own = file_name_read(model);
    bool is_alone = place != PROJECTOR_LOOSE && models_count_of_subject(files, own.subject) ==
                                                    BUFFER_COUNT(&files->models, const char *);
    Candidate best = {0};
    for (size_t i = 0; i < count; i++) {
        const char *path = BUFFER_ITEMS(&files->projectors, const char *)[i];
        FileName name = file_name_read(path);
        bool is_named = *name.subject && !strcmp(name.subject, own.subject);
        Candidate next = {path, !is_named && !is_alone, name.format_rank,
                          (size_t)(basename(path) - path)};
        if (strncmp(path, model, next.folder_size) != 0) continue;
        if (next.is_doubtful && (place != PROJECTOR_REPOSITORY ||
                                 (*name.subject && models_count_of_subject(files, name.subject))))
            continue;
        if (!best.path || candidate_beats(&next, &best)) best = next;
    }
    return best.path;
}

void projector_files_free(ProjectorFiles *files) {
    buffer_free(&files->models);
    buffer_free(&files->projectors);
}
