// The one form that every kind of tokenizer file loads into. For this folder only.
//
//   text → added tokens → steps → words → cutting → ids
//
// Each step takes a stretch of text, and hands it on to the next changed or in parts. Normalizers
// and pre-tokenizers are all written as steps.
#pragma once

#include "engine/text/tokenizer/added.h"
#include "engine/text/tokenizer/pattern.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "engine/text/tokenizer/vocabulary.h"

#define GPT2_PATTERN                                                                               \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

#define PUNCTUATION_PATTERN "[\\p{P}!-/:-@\\[-`{-~]"

enum { WORDPIECE_LONGEST_WORD = 100 }; // unless the files say otherwise
enum { MAX_STEPS = 32, MAX_FRAME_TOKENS = 8, STEP_MAX_TEXT_BYTES = 64, MAX_OVERRIDES = 8 };

typedef enum {
    STEP_NORMALIZE, // to the Unicode `form`
    STEP_LOWER,
    STEP_MAP,          // by `text`, which is a character map
    STEP_REPLACE,      // each match of `pattern` by `text`
    STEP_PREPEND,      // `text`
    STEP_ENSURE,       // prepends `text` where it is missing
    STEP_ENSURE_FIRST, // the same, only at the very start of the input
    STEP_SPELL_BYTES,  // in the byte-level alphabet
    STEP_SPLIT,        // at the matches of `pattern`
} StepKind;

// What becomes of the matches in a split.
typedef enum {
    SPLIT_ISOLATED,
    SPLIT_REMOVED,
    SPLIT_WITH_PREVIOUS,
    SPLIT_WITH_NEXT,
    SPLIT_CONTIGUOUS,
} SplitBehavior;

typedef struct {
    StepKind kind;
    Text text;
    pcre2_code *pattern;
    unsigned form;
    SplitBehavior behavior;
    bool invert; // what lies between the matches counts as the matches
} Step;

// The tokens that add_special puts on one side of a text.
typedef struct {
    int32_t tokens[MAX_FRAME_TOKENS];
    size_t count;
} Frame;

struct Tokenizer {
    Vocabulary vocabulary;
    Step steps[MAX_STEPS];
    size_t step_count;
    size_t normalizer_count; // the steps before `normalized_added` is searched; none splits
    AddedTokens added, normalized_added;
    Frame before, after;
    Frame between; // the two texts of a pair
    int32_t bos, eos;
    InfillTokens infill;
    TokenRules rules;
    Buffer rule_list;
    Arena arena; // the steps' texts, and what the rules point to
};

// These three fill in all but the pieces and the AddedTokens.
bool tokenizer_read_gguf(Tokenizer *tokenizer, const Json *metadata, Error *error);
bool tokenizer_read_folder(Tokenizer *tokenizer, const Checkpoint *checkpoint, Error *error);
bool tokenizer_read_whisper_cpp(Tokenizer *tokenizer, const Json *metadata, Error *error);
// For a folder without tokenizer.json. The last two leave the vocabulary open for more tokens. A
// NUL follows `lines`.
bool tokenizer_read_tekken(Tokenizer *tokenizer, const Json *file, Error *error);
bool tokenizer_read_tiktoken(Tokenizer *tokenizer, Text lines, Text pattern, Error *error);
bool tokenizer_read_whisper_vocab(Tokenizer *tokenizer, const Json *file, Error *error);
// Comes last, once the end tokens are known.
bool tokenizer_read_rules(Tokenizer *tokenizer, const Checkpoint *checkpoint, Error *error);
// Makes the control and end tokens of a known family what they are, whatever its files say.
void tokenizer_correct_markers(Tokenizer *tokenizer);
// `metadata` is a GGUF file's, or NULL.
void tokenizer_find_infill(Tokenizer *tokenizer, const Json *metadata);

// What tokenizer_config.json changes in the steps of tokenizer.json.
typedef struct {
    bool splits_words; // at white space, before the file's pre-tokenizer
    struct {
        const char *type; // of the parts that get `member`
        Json member;
    } overrides[MAX_OVERRIDES];
    size_t override_count;
} StepChanges;

// The steps that a tokenizer.json describes.
bool tokenizer_read_steps(Tokenizer *tokenizer, const Json *file, const StepChanges *changes,
                          Error *error);

// Copies the step's text.
bool tokenizer_add_step(Tokenizer *tokenizer, Step step, Error *error);
// Adds `step` with a pattern, which is a regular expression or, if `literal`, the text to find.
bool tokenizer_add_pattern_step(Tokenizer *tokenizer, Step step, Text pattern, bool literal,
                                Error *error);
// The bytes that it spells, in `room`. Empty if it is malformed.
Text tokenizer_decode_base64(Text base64, Buffer *room);
// Adds a character map that is spelled in base64, unless that is empty.
bool tokenizer_add_base64_map(Tokenizer *tokenizer, Text spelled, Error *error);
// What BERT's normalizer may do, in this order.
typedef struct {
    bool cleans, parts_ideographs, strips_accents, lowers;
} BertNormalizer;

bool tokenizer_add_bert_normalizer(Tokenizer *tokenizer, BertNormalizer wanted, Error *error);
// Words are what lies between white space. With `at_punctuation`, each such mark is one too.
bool tokenizer_add_word_split(Tokenizer *tokenizer, bool at_punctuation, Error *error);
// Replaces each match of a regular expression.
bool tokenizer_add_replacement(Tokenizer *tokenizer, const char *pattern, const char *text,
                               Error *error);
// `merges` is an array of "left right" or of ["left", "right"].
bool tokenizer_add_merges(Tokenizer *tokenizer, const Json *merges, Error *error);
bool tokenizer_add_to_frame(Tokenizer *tokenizer, Frame *frame, int32_t token, Error *error);
// The token that a number names, or NO_TOKEN.
int32_t tokenizer_read_id(const Tokenizer *tokenizer, const Json *id);
// Does nothing for NO_TOKEN.
void tokenizer_add_flags(Tokenizer *tokenizer, int32_t token, unsigned flags);

// Appends `text` as the normalizers leave it.
bool tokenizer_normalize(const Tokenizer *tokenizer, Text text, Buffer *out, Error *error);
