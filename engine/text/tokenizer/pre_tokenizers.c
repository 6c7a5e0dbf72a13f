#include "engine/text/tokenizer/pre_tokenizers.h"

#include "base/common.h"
#include "engine/text/tokenizer/internal.h"

// The parts that most patterns share.
#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define WORD_LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define WORDS(digits)                                                                              \
    CONTRACTION "|" WORD_LEAD "\\p{L}+|" digits "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" SPACES
#define WORDS_BY_CASE(upper, lower, ending)                                                        \
    WORD_LEAD upper "*" lower "+" ending "|" WORD_LEAD upper "+" lower "*" ending
#define CASED_WORDS(ending, digits)                                                                \
    WORDS_BY_CASE(UPPER, LOWER, ending) "|" digits "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|" SPACES
#define NOT_HAN(class) "(?:(?!\\p{Han})" class ")"
#define DEEPSEEK_IDEOGRAPHS "[\\x{800}-\\x{9fa5}\\x{ac00}-\\x{d7ff}]+"
#define DEEPSEEK_LETTERS                                                                           \
    "A-Za-z\\x{b5}\\x{c0}-\\x{d6}\\x{d8}-\\x{f6}\\x{f8}-\\x{1ba}\\x{1bc}-\\x{1bf}"                 \
    "\\x{1c4}-\\x{293}\\x{295}-\\x{2af}\\x{370}-\\x{373}\\x{376}\\x{377}\\x{37b}-\\x{37d}\\x{37f}" \
    "\\x{386}\\x{388}-\\x{38a}\\x{38c}\\x{38e}-\\x{3a1}\\x{3a3}-\\x{3f5}\\x{3f7}-\\x{481}"         \
    "\\x{48a}-\\x{52f}\\x{531}-\\x{556}\\x{10a0}-\\x{10c5}\\x{13a0}-\\x{13f5}\\x{13f8}-\\x{13fd}"  \
    "\\x{1c90}-\\x{1cba}\\x{1cbd}-\\x{1cbf}\\x{1d00}-\\x{1d2b}\\x{1d6b}-\\x{1d77}"                 \
    "\\x{1d79}-\\x{1d9a}\\x{1e00}-\\x{1f15}\\x{1f18}-\\x{1f1d}\\x{1f20}-\\x{1f45}"                 \
    "\\x{1f48}-\\x{1f4d}\\x{1f50}-\\x{1f57}\\x{1f59}\\x{1f5b}\\x{1f5d}\\x{1f5f}-\\x{1f7d}"         \
    "\\x{1f80}-\\x{1fb4}\\x{1fb6}-\\x{1fbc}\\x{1fbe}\\x{1fc2}-\\x{1fc4}\\x{1fc6}-\\x{1fcc}"        \
    "\\x{1fd0}-\\x{1fd3}\\x{1fd6}-\\x{1fdb}\\x{1fe0}-\\x{1fec}\\x{1ff2}-\\x{1ff4}"                 \
    "\\x{1ff6}-\\x{1ffc}\\x{2102}\\x{2107}\\x{210a}-\\x{2113}\\x{2115}\\x{2119}-\\x{211d}"         \
    "\\x{2124}\\x{2126}\\x{2128}\\x{212a}-\\x{212d}\\x{212f}-\\x{2134}\\x{2139}"                   \
    "\\x{213c}-\\x{213f}\\x{2145}-\\x{2149}\\x{214e}\\x{2183}\\x{2184}\\x{2c00}-\\x{2c7b}"         \
    "\\x{2c7e}-\\x{2ce4}\\x{2ceb}-\\x{2cee}\\x{2cf2}\\x{2cf3}\\x{a640}-\\x{a66d}"                  \
    "\\x{a680}-\\x{a69b}\\x{a722}-\\x{a76f}\\x{a771}-\\x{a787}\\x{a78b}-\\x{a78e}"                 \
    "\\x{ab70}-\\x{abbf}\\x{fb00}-\\x{fb06}\\x{fb13}-\\x{fb17}\\x{ff21}-\\x{ff3a}"                 \
    "\\x{ff41}-\\x{ff5a}\\x{10400}-\\x{1044f}\\x{104b0}-\\x{104d3}\\x{104d8}-\\x{104fb}"           \
    "\\x{10c80}-\\x{10cb2}\\x{10cc0}-\\x{10cf2}\\x{118a0}-\\x{118df}\\x{1e900}-\\x{1e943}"

static const PreTokenizer PRE_TOKENIZERS[] = {
    {.names = "gpt-2 phi-2 jais gigachat a.x-4.0 mellum exaone4 trillion granite-docling "
              "roberta-bpe",
     .patterns = {GPT2_PATTERN}},
    {.names = "mpt olmo modern-bert", .patterns = {GPT2_PATTERN}, .composes = true},
    {.names = "smollm starcoder refact command-r codeshell exaone minerva-7b mellum2",
     .patterns = {"\\p{N}", GPT2_PATTERN}},
    {.names = "falcon", .patterns = {"[\\p{P}$+<=>^~|`]+", GPT2_PATTERN, "[0-9]{3}"}},
    {.names = "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2",
     .patterns = {WORDS("\\p{N}{1,3}")},
     .whole_words = true,
     .adds_bos = true},
    {.names = "smaug-bpe glm4 chatglm-bpe",
     .patterns = {WORDS("\\p{N}{1,3}")},
     .whole_words = true},
    {.names = "dbrx", .patterns = {WORDS("\\p{N}{1,3}")}},
    {.names = "qwen2 deepseek-r1-qwen", .patterns = {WORDS("\\p{N}")}, .composes = true},
    {.names = "stablelm2 hunyuan megrez kormo solar-open grok-2", .patterns = {WORDS("\\p{N}")}},
    {.names = "qwen35",
     .patterns = {CONTRACTION "|" WORD_LEAD "[\\p{L}\\p{M}]+|\\p{N}"
                              "| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES},
     .composes = true},
    // The converter says "pixtral" for Tekken without its BOS, as Nemotron has it.
    {.names = "tekken pixtral",
     .patterns = {CASED_WORDS("", "\\p{N}")},
     .whole_words = true,
     .adds_bos = true},
    {.names = "gpt-4o llama4 kanana2 minimax-m2",
     .patterns = {CASED_WORDS(CONTRACTION "?", "\\p{N}{1,3}")}},
    {.names = "kimi-k2",
     .patterns = {"\\p{Han}+|" WORDS_BY_CASE(
         NOT_HAN(UPPER), NOT_HAN(LOWER),
         CONTRACTION "?") "|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" SPACES},
     .whole_words = true},
    {.names = "deepseek-coder",
     .patterns = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", DEEPSEEK_IDEOGRAPHS, "\\p{N}"}},
    {.names = "deepseek-llm",
     .patterns = {"[\\r\\n]", "\\s?[" DEEPSEEK_LETTERS "]+",
                  "\\s?[!-/:-~！-／：-～‘-‟\\x{3000}-。]+", "\\s+$", DEEPSEEK_IDEOGRAPHS,
                  "\\p{N}+"}},
    {.names = "deepseek-v3 hunyuan-dense joyai-llm",
     .patterns = {"\\p{N}{1,3}", "[\\x{4e00}-\\x{9fa5}\\x{3040}-\\x{30ff}]+",
                  "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
                  "| ?[\\p{P}\\p{S}]+[\\r\\n]*|" SPACES}},
};

// Ollama's converter writes "default" for every pattern that it does not know, and early files have
// no name at all. The first row that fits is taken, and tokens count before the architecture: a
// distilled model keeps the one and changes the other.
static const struct {
    const char *name;
    const char *signs[2];      // tokens that only this family has together
    const char *architectures; // with a space between them
} FAMILIES[] = {
    {"tekken", {"[INST]", "[TOOL_CALLS]"}, "mistral3"},
    {"llama-bpe", {"<|start_header_id|>", "<|eot_id|>"}, ""},
    {"gpt-4o", {"<|return|>", "<|call|>"}, "gpt-oss"},
    {"gpt-4o", {"<|endofprompt|>", "<|assistant|>"}, ""}, // Phi-4 mini
    {"dbrx", {"<|endofprompt|>", "<|im_sep|>"}, ""},      // Phi-4
    {"smollm", {"<jupyter_start>", "<issue_start>"}, ""}, // and StarCoder
    {"qwen35", {0}, "qwen35 qwen35moe"},
    {"qwen2", {0}, "qwen2 qwen3 qwen3moe qwen3next qwen3vl qwen3vlmoe"},
    {"lfm2", {0}, "lfm2 lfm2moe"},
    {"dbrx", {0}, "olmo2 olmo3"},
    {"gpt-2", {0}, "gpt2 bert"},
};

const PreTokenizer *pre_tokenizer_named(Text name) {
    for (size_t i = 0; i < COUNT_OF(PRE_TOKENIZERS); i++) {
        if (text_is_listed(name, PRE_TOKENIZERS[i].names, ' ')) return &PRE_TOKENIZERS[i];
    }
    return NULL;
}

static bool has_token(const Vocabulary *vocabulary, const char *spelling) {
    return spelling && vocabulary_find(vocabulary, text_of(spelling)) != NO_TOKEN;
}

const PreTokenizer *pre_tokenizer_recognize(const Vocabulary *vocabulary, Text architecture) {
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        if (has_token(vocabulary, FAMILIES[i].signs[0]) &&
            has_token(vocabulary, FAMILIES[i].signs[1]))
            return pre_tokenizer_named(text_of(FAMILIES[i].name));
    }
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        if (text_is_listed(architecture, FAMILIES[i].architectures, ' '))
            return pre_tokenizer_named(text_of(FAMILIES[i].name));
    }
    return NULL;
}
