// What a family's markers mean. Its files do not always say: a converter has room for few end
// tokens or guesses them, and turns markers into plain text so that its own server can see them.
#include "base/common.h"
#include "engine/text/tokenizer/internal.h"

typedef struct {
    const char *signs[2];    // tokens that only this family has together
    const char *ends[3];     // end an answer
    const char *controls[8]; // do not
} Markers;

// The first row that fits is taken.
static const Markers FAMILIES[] = {
    // gpt-oss, where <|end|> only closes one of an answer's messages
    {{"<|return|>", "<|call|>"},
     {"<|return|>", "<|call|>"},
     {"<|start|>", "<|end|>", "<|message|>", "<|channel|>", "<|constrain|>"}},
    // Gemma 4, which asks for the results of its calls by opening them
    {{"<|turn>", "<turn|>"},
     {"<turn|>", "<|tool_response>", "<eos>"},
     {"<|turn>", "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<tool_response|>",
      "<|\"|>"}},
    // Gemma 2 and 3
    {{"<start_of_turn>", "<end_of_turn>"}, {"<end_of_turn>", "<eos>"}, {"<start_of_turn>"}},
    // GLM, whose answer ends by opening the next turn
    {{"[gMASK]", "<|observation|>"},
     {"<|user|>", "<|observation|>", "<|endoftext|>"},
     {"<|system|>", "<|assistant|>"}},
    // Kimi
    {{"<|im_assistant|>", "<|im_middle|>"}, {"<|im_end|>", "[EOS]"}},
    // MiniMax
    {{"]~b]", "[e~["}, {"[e~["}, {"]~b]"}},
    // Phi-3
    {{"<|assistant|>", "<|end|>"}, {"<|end|>"}, {"<|system|>", "<|user|>", "<|assistant|>"}},
};

static Token *find_token(const Vocabulary *vocabulary, const char *spelling) {
    return spelling ? vocabulary_token(vocabulary, vocabulary_find(vocabulary, text_of(spelling)))
                    : NULL;
}

static void correct_family(const Vocabulary *vocabulary, const Markers *markers) {
    for (size_t i = 0; i < COUNT_OF(markers->ends); i++) {
        Token *token = find_token(vocabulary, markers->ends[i]);
        if (token) token->flags |= TOKEN_ADDED | TOKEN_CONTROL | TOKEN_END;
    }
    for (size_t i = 0; i < COUNT_OF(markers->controls); i++) {
        Token *token = find_token(vocabulary, markers->controls[i]);
        if (token) token->flags = (token->flags | TOKEN_ADDED | TOKEN_CONTROL) & ~TOKEN_END;
    }
}

// Whisper's files call its timestamps plain text, so a prompt could spell one.
static void correct_whisper(const Vocabulary *vocabulary) {
    int32_t before = vocabulary_find(vocabulary, TEXT("<|notimestamps|>"));
    for (int32_t id = before; before != NO_TOKEN && id < vocabulary_size(vocabulary); id++) {
        Token *token = vocabulary_token(vocabulary, id);
        if (token->flags & TOKEN_ADDED) token->flags |= TOKEN_CONTROL;
    }
}

void tokenizer_correct_markers(Tokenizer *tokenizer) {
    const Vocabulary *vocabulary = &tokenizer->vocabulary;
    correct_whisper(vocabulary);
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        const Markers *markers = &FAMILIES[i];
        if (find_token(vocabulary, markers->signs[0]) &&
            find_token(vocabulary, markers->signs[1])) {
            correct_family(vocabulary, markers);
            return;
        }
    }
}
