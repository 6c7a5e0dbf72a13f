// Reads the four stages around the model in tokenizer.json: normalizer, pre-tokenizer,
// post-processor and decoder. Each is an object with a type, or a Sequence of them.
#include "base/common.h"
#include "engine/text/tokenizer/internal.h"
#include "engine/text/tokenizer/unicode.h"

typedef struct {
    const char *type;
    bool (*read)(Tokenizer *tokenizer, const Json *json, Error *error); // NULL: nothing to do
} StageType;

typedef struct {
    const char *key;
    const char *sequence_key;
    const StageType *types; // up to one without a type
} Stage;

static Text get_text(const Json *json, const char *key) {
    return json_text(json_get(json, key));
}

// For the switches that are on when they are left out.
static bool is_on(const Json *json, const char *key) {
    const Json *value = json_get(json, key);
    return !value || json_true(value);
}

static bool unsupported(const char *what, Text name, Error *error) {
    return error_set(error, ERROR_UNSUPPORTED, "the %s \"%.*s\" is not supported", what,
                     TEXT_ARGS(name));
}

static bool add_with_pattern_of(Tokenizer *tokenizer, Step step, const Json *json, Error *error) {
    const Json *pattern = json_get(json, "pattern");
    bool literal = json_get(pattern, "String");
    return tokenizer_add_pattern_step(
        tokenizer, step, get_text(pattern, literal ? "String" : "Regex"), literal, error);
}

static bool read_normal_form(Tokenizer *tokenizer, const Json *json, Error *error) {
    Text type = get_text(json, "type");
    unsigned form = (text_ends_with(type, TEXT("C")) ? UNICODE_COMPOSED : 0) |
                    (text_starts_with(type, TEXT("NFK")) ? UNICODE_COMPATIBLE : 0);
    return tokenizer_add_step(tokenizer, (Step){.kind = STEP_NORMALIZE, .form = form}, error);
}

static bool read_prepend(Tokenizer *tokenizer, const Json *json, Error *error) {
    Step step = {.kind = STEP_PREPEND, .text = get_text(json, "prepend")};
    return tokenizer_add_step(tokenizer, step, error);
}

static bool read_replace(Tokenizer *tokenizer, const Json *json, Error *error) {
    Step step = {.kind = STEP_REPLACE, .text = get_text(json, "content")};
    return add_with_pattern_of(tokenizer, step, json, error);
}

static bool read_bert_normalizer(Tokenizer *tokenizer, const Json *json, Error *error) {
    bool lowers = is_on(json, "lowercase");
    const Json *strips = json_get(json, "strip_accents");
    BertNormalizer wanted = {is_on(json, "clean_text"), is_on(json, "handle_chinese_chars"),
                             strips ? json_true(strips) : lowers, lowers};
    return tokenizer_add_bert_normalizer(tokenizer, wanted, error);
}

static bool read_lowercase(Tokenizer *tokenizer, const Json *json, Error *error) {
    (void)json;
    return tokenizer_add_step(tokenizer, (Step){.kind = STEP_LOWER}, error);
}

static bool read_strip(Tokenizer *tokenizer, const Json *json, Error *error) {
    return (!is_on(json, "strip_left") ||
            tokenizer_add_replacement(tokenizer, "\\A\\s+", "", error)) &&
           (!is_on(json, "strip_right") ||
            tokenizer_add_replacement(tokenizer, "(?<!\\s)(?>\\s+)\\z", "", error));
}

static bool read_precompiled(Tokenizer *tokenizer, const Json *json, Error *error) {
    return tokenizer_add_base64_map(tokenizer, get_text(json, "precompiled_charsmap"), error);
}

static bool read_word_split(Tokenizer *tokenizer, const Json *json, Error *error) {
    return tokenizer_add_word_split(tokenizer, text_is(get_text(json, "type"), "BertPreTokenizer"),
                                    error);
}

static bool read_behavior(const Json *json, Step *step, Error *error) {
    static const char *const NAMES[] = {
        [SPLIT_ISOLATED] = "Isolated",
        [SPLIT_REMOVED] = "Removed",
        [SPLIT_WITH_PREVIOUS] = "MergedWithPrevious",
        [SPLIT_WITH_NEXT] = "MergedWithNext",
        [SPLIT_CONTIGUOUS] = "Contiguous",
    };
    *step = (Step){.kind = STEP_SPLIT, .invert = json_true(json_get(json, "invert"))};
    const Json *name = json_get(json, "behavior");
    for (; step->behavior < COUNT_OF(NAMES); step->behavior++)
        if (!name || text_is(json_text(name), NAMES[step->behavior])) return true;
    return unsupported("split behavior", json_text(name), error);
}

static bool read_split(Tokenizer *tokenizer, const Json *json, Error *error) {
    Step step;
    return read_behavior(json, &step, error) && add_with_pattern_of(tokenizer, step, json, error);
}

static bool read_punctuation(Tokenizer *tokenizer, const Json *json, Error *error) {
    Step step;
    return read_behavior(json, &step, error) &&
           tokenizer_add_pattern_step(tokenizer, step, TEXT(PUNCTUATION_PATTERN), false, error);
}

static bool read_digits(Tokenizer *tokenizer, const Json *json, Error *error) {
    Text pattern =
        json_true(json_get(json, "individual_digits")) ? TEXT("\\p{N}") : TEXT("\\p{N}+");
    return tokenizer_add_pattern_step(tokenizer, (Step){.kind = STEP_SPLIT}, pattern, false, error);
}

static bool read_byte_level(Tokenizer *tokenizer, const Json *json, Error *error) {
    Step space = {.kind = STEP_ENSURE, .text = TEXT(" ")}, split = {.kind = STEP_SPLIT};
    return (!is_on(json, "add_prefix_space") || tokenizer_add_step(tokenizer, space, error)) &&
           (!is_on(json, "use_regex") ||
            tokenizer_add_pattern_step(tokenizer, split, TEXT(GPT2_PATTERN), false, error)) &&
           tokenizer_add_step(tokenizer, (Step){.kind = STEP_SPELL_BYTES}, error);
}

static bool read_metaspace(Tokenizer *tokenizer, const Json *json, Error *error) {
    Text mark = get_text(json, "replacement"), scheme = get_text(json, "prepend_scheme");
    if (!text_is(mark, SPACE_MARK)) return unsupported("Metaspace replacement", mark, error);
    bool first = text_is(scheme, "first"), never = text_is(scheme, "never");
    if (scheme.size && !first && !never && !text_is(scheme, "always"))
        return unsupported("prepend scheme", scheme, error);
    never |= !is_on(json, "add_prefix_space"); // as older files say it
    Step replace = {.kind = STEP_REPLACE, .text = mark};
    Step prepend = {.kind = first ? STEP_ENSURE_FIRST : STEP_ENSURE, .text = mark};
    Step split = {.kind = STEP_SPLIT, .behavior = SPLIT_WITH_NEXT};
    return tokenizer_add_pattern_step(tokenizer, replace, TEXT(" "), true, error) &&
           (never || tokenizer_add_step(tokenizer, prepend, error)) &&
           (!is_on(json, "split") ||
            tokenizer_add_pattern_step(tokenizer, split, mark, true, error));
}

// Fills the frames that stand before, between and after the template's texts; one may be NULL.
static bool read_frames(Tokenizer *tokenizer, const Json *json, const char *key,
                        Frame *const *frames, size_t wanted_count, Error *error) {
    const Json *parts = json_get(json, key);
    size_t text_count = 0;
    for (size_t i = 0; parts && i < parts->count && text_count <= wanted_count; i++) {
        if (json_get(&parts->items[i], "Sequence")) {
            text_count++;
            continue;
        }
        Text name = get_text(json_get(&parts->items[i], "SpecialToken"), "id");
        const Json *ids = json_get(json_get(json_get(json, "special_tokens"), name.data), "ids");
        if (!ids || !ids->count)
            return error_set(error, ERROR_INVALID, "TemplateProcessing has no ids for \"%.*s\"",
                             TEXT_ARGS(name));
        for (size_t k = 0; frames[text_count] && k < ids->count; k++)
            if (!tokenizer_add_to_frame(tokenizer, frames[text_count],
                                        tokenizer_read_id(tokenizer, &ids->items[k]), error))
                return false;
    }
    return text_count == wanted_count ||
           error_set(error, ERROR_INVALID, "TemplateProcessing must hold the text exactly once");
}

// Few models take pairs, so a template for them that is faulty counts as none.
static bool read_template(Tokenizer *tokenizer, const Json *json, Error *error) {
    if (tokenizer->before.count || tokenizer->after.count)
        return error_set(error, ERROR_UNSUPPORTED, "a second TemplateProcessing is not supported");
    if (!read_frames(tokenizer, json, "pair", (Frame *[]){NULL, &tokenizer->between, NULL}, 2,
                     &(Error){0}))
        tokenizer->between.count = 0;
    return read_frames(tokenizer, json, "single",
                       (Frame *[]){&tokenizer->before, &tokenizer->after}, 1, error);
}

// Each of the two tokens is its spelling and its id.
static bool read_bert_frames(Tokenizer *tokenizer, const Json *json, Error *error) {
    const Json *first = json_get(json, "cls"), *last = json_get(json, "sep");
    if (!json_is(first, JSON_ARRAY) || !json_is(last, JSON_ARRAY) || first->count != 2 ||
        last->count != 2)
        return error_set(error, ERROR_INVALID, "the post_processor lacks its cls or its sep");
    int32_t end = tokenizer_read_id(tokenizer, &last->items[1]);
    return tokenizer_add_to_frame(tokenizer, &tokenizer->before,
                                  tokenizer_read_id(tokenizer, &first->items[1]), error) &&
           tokenizer_add_to_frame(tokenizer, &tokenizer->after, end, error) &&
           tokenizer_add_to_frame(tokenizer, &tokenizer->between, end, error) &&
           (text_is(get_text(json, "type"), "BertProcessing") ||
            tokenizer_add_to_frame(tokenizer, &tokenizer->between, end, error));
}

// A piece undoes the steps, so a decoder only has to ask for nothing more than that.
static bool check_decoder_replace(Tokenizer *tokenizer, const Json *json, Error *error) {
    (void)tokenizer;
    if (text_is(get_text(json_get(json, "pattern"), "String"), SPACE_MARK) &&
        text_is(get_text(json, "content"), " "))
        return true;
    return error_set(error, ERROR_UNSUPPORTED,
                     "the decoder \"Replace\" is supported only from \"" SPACE_MARK
                     "\" to a space");
}

static const Stage NORMALIZER = {"normalizer", "normalizers",
                                 (const StageType[]){
                                     {"BertNormalizer", read_bert_normalizer},
                                     {"Lowercase", read_lowercase},
                                     {"NFC", read_normal_form},
                                     {"NFD", read_normal_form},
                                     {"NFKC", read_normal_form},
                                     {"NFKD", read_normal_form},
                                     {"Precompiled", read_precompiled},
                                     {"Prepend", read_prepend},
                                     {"Replace", read_replace},
                                     {"Strip", read_strip},
                                     {0},
                                 }};
static const Stage PRE_TOKENIZER = {"pre_tokenizer", "pretokenizers",
                                    (const StageType[]){
                                        {"BertPreTokenizer", read_word_split},
                                        {"ByteLevel", read_byte_level},
                                        {"Digits", read_digits},
                                        {"Metaspace", read_metaspace},
                                        {"Punctuation", read_punctuation},
                                        {"Split", read_split},
                                        {"WhitespaceSplit", read_word_split},
                                        {0},
                                    }};
static const Stage POST_PROCESSOR = {"post_processor", "processors",
                                     (const StageType[]){
                                         {"ByteLevel", NULL},
                                         {"BertProcessing", read_bert_frames},
                                         {"RobertaProcessing", read_bert_frames},
                                         {"TemplateProcessing", read_template},
                                         {0},
                                     }};
static const Stage DECODER = {"decoder", "decoders",
                              (const StageType[]){
                                  {"ByteFallback", NULL},
                                  {"ByteLevel", NULL},
                                  {"Fuse", NULL},
                                  {"Metaspace", NULL},
                                  {"Replace", check_decoder_replace},
                                  {"Strip", NULL},
                                  {"WordPiece", NULL},
                                  {0},
                              }};

// Overrides go last among the part's members, where they beat the file's own.
static bool read_changed(Tokenizer *tokenizer, const StageType *known, const Json *json,
                         const StepChanges *changes, Error *error) {
    Buffer members = {0};
    buffer_append(&members, json->items, json->count * sizeof(Json));
    for (size_t i = 0; i < changes->override_count; i++) {
        if (!strcmp(changes->overrides[i].type, known->type))
            buffer_append(&members, &changes->overrides[i].member, sizeof(Json));
    }
    Json changed = {JSON_OBJECT, .count = BUFFER_COUNT(&members, Json),
                    .items = BUFFER_ITEMS(&members, Json)};
    bool ok = members.failed ? error_memory(error) : known->read(tokenizer, &changed, error);
    buffer_free(&members);
    return ok;
}

static bool read_part(Tokenizer *tokenizer, const Stage *stage, const Json *json,
                      const StepChanges *changes, Error *error) {
    Text type = get_text(json, "type");
    if (text_is(type, "Sequence")) {
        const Json *parts = json_get(json, stage->sequence_key);
        if (!json_is(parts, JSON_ARRAY))
            return error_set(error, ERROR_INVALID, "a Sequence has no \"%s\"", stage->sequence_key);
        for (size_t i = 0; i < parts->count; i++)
            if (!read_part(tokenizer, stage, &parts->items[i], changes, error)) return false;
        return true;
    }
    for (const StageType *known = stage->types; known->type; known++)
        if (text_is(type, known->type))
            return !known->read || read_changed(tokenizer, known, json, changes, error);
    return unsupported(stage->key, type, error);
}

static bool read_stage(Tokenizer *tokenizer, const Stage *stage, const Json *file,
                       const StepChanges *changes, Error *error) {
    const Json *json = json_get(file, stage->key);
    return !json || read_part(tokenizer, stage, json, changes, error);
}

bool tokenizer_read_steps(Tokenizer *tokenizer, const Json *file, const StepChanges *changes,
                          Error *error) {
    if (!read_stage(tokenizer, &NORMALIZER, file, changes, error)) return false;
    tokenizer->normalizer_count = tokenizer->step_count;
    return (!changes->splits_words || tokenizer_add_word_split(tokenizer, false, error)) &&
           read_stage(tokenizer, &PRE_TOKENIZER, file, changes, error) &&
           read_stage(tokenizer, &POST_PROCESSOR, file, changes, error) &&
           read_stage(tokenizer, &DECODER, file, changes, error);
}
