// Any body, in each dialect, gives either an error that blames the client or a query within the
// engine's limits, and all that is written for it is valid JSON. The engine is left out: what
// follows a form feed in the input stands for the model's answer.
#include <stdlib.h>

#include "base/common.h"
#include "engine/model/towers/parts.h"
#include "server/api/answer.h"
#include "server/api/anthropic.h"
#include "server/api/inputs.h"
#include "server/api/keep_alive.h"
#include "server/api/llama.h"
#include "server/api/ollama.h"
#include "server/api/openai.h"
#include "server/api/picture_sources.h"
#include "server/api/prompt.h"
#include "server/api/responses.h"
#include "server/routes/pictures.h"
#include "tests/support/small_tokenizer.h"

enum { MAX_ANSWER_BYTES = 256, MAX_ANSWERS = 4, MAX_CONTEXT = 499 };

// As JSON. It shows thinking, tools and calls.
static const char metadata[] =
    "{\"tokenizer.chat_template\": \"{{ tools | tojson }}{% for m in messages %}<c>{{ m.role }}"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls %}<tool_call>{{ call.function.name }}\\\"arguments\\\": "
    "{{ call.function.arguments | tojson }}{% endfor %}{% endfor %}<c>\"}";

// Only its processor is used. It is SmolVLM's, whose layouts have the most to them.
static const Tower TOWER = {SIGLIP_TOWERS,
                            .processor = {.longest_edge = 8, .tile_side = 4, .most_tokens = 99},
                            .patch_side = 2, .square_side = 1};
static Prompter prompter = {.tower = &TOWER};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void load_prompter(void) {
    Arena arena = {0};
    Error error;
    Checkpoint checkpoint = {.kind = CHECKPOINT_GGUF,
                             .path = "small",
                             .metadata = json_parse(&arena, text_of(metadata), &error)};
    char *markers[] = {"<EOT>", "<file_sep>", "<repo_name>", "<PRE>", "<SUF>", "<MID>"};
    prompter.tokenizer = small_tokenizer_create_with(markers, COUNT_OF(markers));
    prompter.chat = chat_template_load(&checkpoint, (ChatChoice){0}, TEXT(""), TEXT("</s>"),
                                       prompter.tokenizer, &error);
    if (!prompter.chat) abort();
    arena_free(&arena);
}

static bool query_is_sound(const Query *query) {
    const Request *request = &query->request;
    const Sampling *sampling = &request->sampling;
    bool ok = sampling_fields_check(request, &(Error){0}) && sampling->top_k >= 0 &&
              sampling->top_count >= 0 && sampling->top_count <= SAMPLE_MAX_TOP &&
              query->choice_count > 0 &&
              query->prompt_count * query->choice_count <= QUERY_MAX_CHOICES;
    for (size_t i = 0; i < request->stop_count; i++) ok &= request->stops[i].size > 0;
    for (size_t i = 0; i < request->bias_count; i++)
        ok &= request->biases[i].token >= 0 && request->biases[i].token < query->vocabulary_size;
    for (size_t i = 0; query->messages && i < query->messages->count; i++) {
        const Json *message = &query->messages->items[i];
        ok &= json_is(json_get(message, "role"), JSON_STRING) &&
              json_is(json_get(message, "content"), JSON_STRING);
    }
    return ok;
}

// A whole reply is one line too.
static void check_lines(Text text, Arena *arena) {
    while (text.size) {
        const char *end = memchr(text.data, '\n', text.size);
        Text line = text_slice(text, 0, end ? (size_t)(end - text.data) : text.size);
        text = text_slice(text, line.size + (end != NULL), text.size);
        if (!line.size || text_starts_with(line, TEXT("event: ")) || text_is(line, "data: [DONE]"))
            continue;
        if (text_starts_with(line, TEXT("data: ")))
            line = text_slice(line, strlen("data: "), line.size);
        Error error;
        // What a reply repeats of a request may come to lie too deep for the parser.
        if (!json_parse(arena, line, &error) && !strstr(error.message, "deep")) abort();
    }
}

static void play_engine(Strand *strand, const Query *query, Text said) {
    Progress *progress = &strand->progress;
    for (size_t i = 1; query->request.score_prompt && i < strand->prompt_size; i++)
        buffer_append(&progress->prompt_samples, &(Sample){.token = strand->prompt[i]},
                      sizeof(Sample));
    for (size_t i = 0; i < said.size; i++)
        buffer_append(&progress->samples, &(Sample){(uint8_t)said.data[i], .top_count = 1},
                      sizeof(Sample));
    buffer_append_utf8(&progress->text, said);
    progress->computed_count = strand->prompt_size;
    progress->generated_count = said.size;
    progress->stop_index = (int)query->request.stop_count - 1;
    progress->finish = said.size % 2 ? FINISH_STOP : FINISH_LENGTH;
}

static void write_answer(const Dialect *dialect, const Query *query, const Buffer *prompts,
                         Text said, Arena *arena, Buffer *out) {
    Answer answer = {dialect, {query, prompter.tokenizer, "small", .id = "id"}};
    if (!answer_open(&answer, prompts, arena)) abort();
    if (query->stream)
        dialect->write_event(&answer.reply, &(Event){EVENT_START, .text = TEXT("")}, out);
    for (size_t i = 0; i < answer.reply.choice_count; i++)
        play_engine(&answer.strands[i], query, said);
    answer_write(&answer, out);
    answer_free(&answer);
}

// Nothing is decoded: the bytes only decide each picture's size.
static void load_pictures(PictureList *list) {
    for (ListedPicture *listed = list->items; listed && listed < list->items + list->count;
         listed++) {
        Buffer file = {0};
        if (!picture_source_is_outside(listed->address))
            picture_source_read(&(PictureSources){0}, listed->address, 0, &file, &(Error){0});
        listed->picture.size =
            (Size){1 + (int)(file.size % 99), 1 + (int)(listed->address.size % 7)};
        buffer_free(&file);
    }
}

static void check_picture_places(const Request *request, size_t prompt_size) {
    size_t end = 0;
    for (size_t i = 0; i < request->picture_count; i++) {
        const PromptPicture *shown = &request->pictures[i];
        for (int range = 0; range < shown->range_count; range++) {
            if ((size_t)shown->starts[range] < end) abort();
            end = (size_t)shown->starts[range] + tower_range_tokens(&TOWER, &shown->layout);
        }
    }
    if (end > prompt_size) abort();
}

// Only the few tokens that frame it may exceed the context.
static void check_infill_size(size_t prompt_size) {
    enum { LEAST_CONTEXT = 8 };
    if (prompt_size > (size_t)MAX(prompter.context_size, LEAST_CONTEXT)) abort();
}

static void run_request(const Dialect *dialect, Text body, Text said) {
    static const Defaults defaults = {.request = {.max_tokens = -1, .sampling = {.top_p = 1}},
                                      .reasoning_budget = -1};
    Arena arena = {0}, scratch = {0};
    Buffer prompts[MAX_ANSWERS] = {0}, out = {0};
    ApiError error = {0};
    prompter.context_size = 1 + (int)(body.size % MAX_CONTEXT);
    Query query = query_create(&defaults, 0, tokenizer_size(prompter.tokenizer));
    query.tokenizer = prompter.tokenizer;
    if (body.size % 4) query.pictures.arena = &scratch; // otherwise the model reads only text
    const Json *json = api_parse_body(body, &scratch, &error);
    keep_alive_read(&(Fields){json, &error});
    bool ok = !error.status && query_read(&query, dialect, json, &scratch, &error);
    if (ok && !query_is_sound(&query)) abort();
    if (ok) load_pictures(&query.pictures);
    ok = ok && query.prompt_count * query.choice_count <= MAX_ANSWERS;
    for (size_t i = 0; ok && i < query.prompt_count; i++) // the engine refuses an empty prompt
        ok = prompt_build(&prompter, &query, i, &scratch, &prompts[i], &error) && prompts[i].size;
    if (ok && dialect == &LLAMA_INFILL) check_infill_size(BUFFER_COUNT(prompts, int32_t));
    if (ok) check_picture_places(&query.request, BUFFER_COUNT(prompts, int32_t));
    if (ok && !query_keep(&query, &arena)) abort();
    arena_free(&scratch);
    if (ok) write_answer(dialect, &query, prompts, said, &arena, &out);
    if (error.status) {
        if (error.status >= STATUS_SERVER_ERROR || !*error.cause.message) abort();
        dialect->write_error(&error, &out);
    }
    check_lines(buffer_text(&out), &arena);
    for (size_t i = 0; i < MAX_ANSWERS; i++) buffer_free(&prompts[i]);
    buffer_free(&out);
    arena_free(&arena);
}

static void run_reading(const InputsRoute *route, Text body) {
    enum { CONTEXT = 12, WIDTH = 3 };
    EngineInfo info = {.context_size = CONTEXT,
                       .vocabulary_size = tokenizer_size(prompter.tokenizer),
                       .architecture = "qwen3",
                       .is_encoder = body.size % 2,
                       .readout = {route->kind, .width = WIDTH}};
    Arena arena = {0};
    Buffer out = {0};
    ApiError error = {0};
    TaskPrompts prompts = {0};
    Inputs inputs = {"small", &info, prompter.tokenizer, &arena, &prompts};
    const Json *json = api_parse_body(body, &arena, &error);
    if (json && route->read(&inputs, json, &error)) {
        for (size_t i = 0; i < inputs.count; i++) {
            if (inputs_request(&inputs, i).prompt_size - 1 >= CONTEXT) abort();
        }
        route->write(&inputs, ARENA_NEW(&arena, float, 1 + inputs_readout_count(&inputs) * WIDTH),
                     &out);
    } else if (error.status != STATUS_BAD_REQUEST) {
        abort();
    }
    check_lines(buffer_text(&out), &arena);
    inputs_free(&inputs);
    buffer_free(&out);
    arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const Dialect *const dialects[] = {
        &OPENAI_CHAT,        &OPENAI_COMPLETIONS, &OPENAI_RESPONSES,
        &ANTHROPIC_MESSAGES, &ANTHROPIC_COUNT,    &LLAMA_INFILL,
        &LLAMA_COMPLETION,   &OLLAMA_CHAT,        &OLLAMA_GENERATE};
    if (!prompter.chat) load_prompter();
    Text input = {(const char *)data, size};
    const uint8_t *mark = size ? memchr(data, '\f', size) : NULL;
    size_t end = mark ? (size_t)(mark - data) : size;
    Text said = text_slice(input, MIN(end + 1, size), MIN(end + MAX_ANSWER_BYTES, size));
    for (size_t i = 0; i < COUNT_OF(dialects); i++)
        run_request(dialects[i], text_slice(input, 0, end), said);
    if (pictures_count_bytes(input) > size) abort();
    run_reading(&EMBEDDINGS_ROUTE, input);
    run_reading(&LLAMA_EMBEDDING_ROUTE, input);
    run_reading(LLAMA_EMBEDDING_ROUTE.unpooled, input);
    run_reading(&OLLAMA_EMBED_ROUTE, input);
    run_reading(&OLLAMA_EMBEDDINGS_ROUTE, input);
    run_reading(&RERANK_ROUTE, input);
    run_reading(&SCORE_ROUTE, input);
    return 0;
}
