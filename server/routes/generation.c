// The call that generates text, in any dialect.
#include <inttypes.h>
#include <stdio.h>

#include "base/cancel.h"
#include "base/log.h"
#include "engine/text/go_template.h"
#include "server/api/answer.h"
#include "server/routes/forecasting.h"
#include "server/routes/kinds.h"
#include "server/routes/llama_saves.h"
#include "server/routes/pictures.h"

// A reply that is not streamed still has its samples turned into text now and then, since they take
// forty times the memory.
enum { MAX_UNWRITTEN_SAMPLES = 4096 };
enum { WRITE_FACTOR = 3 }; // a reply is a tree, a text, and that text's copy

typedef struct {
    Query query;
    Answer answer;
    Buffer prompts[QUERY_MAX_CHOICES]; // the tokens of each
    NextTurn next;
    RecentPrompt *recent; // until its first token
    SlotUse slot_use;
    ChatTemplate *chat; // the request's own, or NULL; the query's plan borrows from it
} Generating;

// ---- Preparing ----

static bool generating_create(Call *call, uint64_t *seed) {
    struct {
        uint64_t seed, id[3];
    } drawn;
    int status = uv_random(NULL, NULL, &drawn, sizeof drawn, 0, NULL);
    if (status) {
        return api_error_set(&call->error, STATUS_SERVER_ERROR, "server_error",
                             "cannot draw random numbers: %s", uv_strerror(status));
    }
    Generating *state = call->state = ARENA_NEW(&call->arena, Generating, 1);
    if (!state) return api_error_memory(&call->error);
    state->answer = (Answer){call->dialect,
                             {&state->query, call->model->tokenizer, call->entry->name,
                              .created = time(NULL), call->start_seconds},
                             .id_state = drawn.id[2]};
    snprintf(state->answer.reply.id, sizeof state->answer.reply.id, "%s%016" PRIx64 "%016" PRIx64,
             call->dialect->id_prefix, drawn.id[0], drawn.id[1]);
    *seed = drawn.seed;
    return true;
}

// As in Ollama, a template that has no place for the system prompt goes without it.
static bool generating_load_template(Call *call, Generating *state, Arena *scratch) {
    const Tokenizer *tokenizer = call->model->tokenizer;
    Buffer jinja = {0};
    Error cause;
    if (go_template_to_jinja(state->query.go_template, &jinja, &cause)) {
        state->chat = chat_template_load(
            &(Checkpoint){.path = "the request"}, (ChatChoice){.typed = jinja.data},
            tokenizer_piece(tokenizer, tokenizer_bos(tokenizer)),
            tokenizer_piece(tokenizer, tokenizer_eos(tokenizer)), tokenizer, &cause);
    }
    buffer_free(&jinja);
    if (!state->chat) return api_error_from(&call->error, &cause, "template");
    const Json *messages = state->query.messages;
    if (chat_template_traits(state->chat)->shows_system || !api_has_role(messages->items, "system"))
        return true;
    state->query.messages = api_copy_list(scratch, messages->items + 1, messages->count - 1,
                                          &(Json *){0}, &call->error);
    return state->query.messages;
}

static bool generating_build_prompts(Call *call, Generating *state, Arena *scratch) {
    if (state->query.go_template.size && !generating_load_template(call, state, scratch))
        return false;
    Prompter prompter = open_model_prompter(call->model);
    prompter.chat = state->chat ?: prompter.chat;
    for (size_t i = 0; i < state->query.prompt_count; i++) {
        if (!prompt_build(&prompter, &state->query, i, scratch, &state->prompts[i], &call->error))
            return false;
    }
    return true;
}

// For the next turn, and for the report of a cache miss. Neither is worth a failure.
static void generating_keep_conversation(Call *call, Generating *state) {
    const Settings *settings = &call->entry->settings;
    const Query *query = &state->query;
    if (settings->no_prefix_cache || query->request.skips_cache || query->count_only) return;
    // The model's template alone would not give such a prompt again.
    if (query->earlier_tokens.count || query->go_template.size) return;
    TokenList tokens = token_list_of(&state->prompts[0]);
    Text nonce = text_of(state->answer.reply.id + strlen(call->dialect->id_prefix));
    if (!settings->no_precompute) next_turn_keep(&state->next, query, tokens.count, nonce);
    if (query->request.score_prompt) return; // which computes all of it, whatever the cache has
    Prompter prompter = open_model_prompter(call->model);
    PromptOwner owner = {caller_id(&call->caller), call->entry->name, query->request.cache_salt};
    state->recent = recent_prompt_create(&owner, &prompter, query, tokens, nonce);
}

static bool generating_check_grammar(Call *call, const Query *query) {
    Error cause;
    return !query->request.grammar.size ||
           engine_check_grammar(call->model->engine, query->request.grammar, &cause) ||
           api_error_from(&call->error, &cause, query_grammar_field(query));
}

// From the tokens, so that it shows just what the model reads.
static void generating_log_prompts(const Generating *state) {
    const Reply *reply = &state->answer.reply;
    for (size_t index = 0; index < state->query.prompt_count; index++) {
        const Buffer *tokens = &state->prompts[index];
        Buffer text = {0};
        for (size_t i = 0; i < BUFFER_COUNT(tokens, int32_t); i++) {
            buffer_append_text(&text,
                               tokenizer_piece(reply->tokenizer, BUFFER_ITEMS(tokens, int32_t)[i]));
        }
        log_text(buffer_text(&text), "prompt of %s", reply->id);
        buffer_free(&text);
    }
}

static void generating_prepare(Call *call, const Json *body, Arena *scratch) {
    uint64_t seed = 0;
    if (!call_check_purpose(call, READOUT_NONE) || !generating_create(call, &seed)) return;
    Generating *state = call->state;
    Query *query = &state->query;
    Answer *answer = &state->answer;
    bool ok = call_read_query(call, body, scratch, seed, query) &&
              generating_build_prompts(call, state, scratch) &&
              slot_use_start(&state->slot_use, call, body, token_list_of(state->prompts),
                             &query->request, scratch) &&
              call_keep_salt(call, &query->request.cache_salt) &&
              pictures_check(call, query, BUFFER_COUNT(state->prompts, int32_t));
    if (ok) generating_keep_conversation(call, state);
    ok = ok &&
         ((query_keep(query, &call->arena) && answer_open(answer, state->prompts, &call->arena)) ||
          api_error_memory(&call->error)) &&
         query_limit_logprobs(query, answer->reply.usage.prompt_count, &call->error) &&
         generating_check_grammar(call, query) &&
         recording_open(call, answer, query, state->prompts);
    if (!ok) return;
    if (call->entry->settings.log_prompts && cancel_check(&(Error){0}))
        generating_log_prompts(state);
    call->streams = query->stream;
    call->prompt_field = query_prompt_field(query);
    call->generation_count = answer->reply.choice_count;
    if (query->count_only) answer_write(answer, &call->output);
}

// The answers to one prompt go in one after another, so the engine computes it once.
static Request generating_request(const Call *call, size_t index) {
    const Generating *state = call->state;
    Request request = state->query.request;
    request.prompt = state->answer.strands[index].prompt;
    request.prompt_size = state->answer.strands[index].prompt_size;
    request.choice = (int)index % state->query.choice_count;
    // A prompt token's rank is its place among these.
    if (state->query.has_prompt_logprobs) request.sampling.top_count = SAMPLE_MAX_TOP;
    if (request.skips_cache) request.cache_salt = text_of(state->answer.reply.id);
    return request;
}

// ---- Answering ----

static size_t generating_take(Call *call) {
    Generating *state = call->state;
    Answer *answer = &state->answer;
    for (size_t i = 0; i < call->generation_count; i++)
        generation_take(call->generations[i], &answer->strands[i].progress);
    const Progress *first = &answer->strands[0].progress;
    slot_use_follow(&state->slot_use, first);
    if (state->recent && first->first_token_seconds) {
        answer->reply.miss =
            recent_prompts_add(&call->calls->recent_prompts, state->recent, first->cached_count);
        state->recent = NULL;
    }
    const Error *failure = answer_failure(answer);
    if (failure) api_error_from(&call->error, failure, "");
    bool is_due = call->streams || answer_is_complete(answer) ||
                  answer_sample_count(answer) > MAX_UNWRITTEN_SAMPLES;
    return is_due ? answer_write_bytes(answer) + recording_write_bytes(&call->recording) : 0;
}

static void generating_write(Call *call) {
    Answer *answer = &((Generating *)call->state)->answer;
    if (call->recording.is_stored) {
        recording_write(call);
        return;
    }
    answer_write(answer, &call->output);
    call->is_complete = answer_is_complete(answer);
}

static void generating_write_event(Call *call, const Event *event) {
    const Generating *state = call->state;
    call->dialect->write_event(&state->answer.reply, event, &call->output);
}

static size_t generating_held_bytes(const void *context) {
    const Generating *state = context;
    return state->answer.reply.usage.prompt_count * sizeof(int32_t) +
           answer_held_bytes(&state->answer) + state->next.arena.used_bytes +
           recent_prompt_bytes(state->recent) + state->slot_use.history.tokens.size +
           chat_template_bytes(state->chat);
}

static void generating_describe(const void *context, Buffer *note) {
    const Generating *state = context;
    Usage usage = answer_usage(&state->answer);
    buffer_printf(note, "%s, %zu prompt tokens (%zu cached), %zu generated", state->answer.reply.id,
                  usage.prompt_count, usage.cached_count, usage.generated_count);
    if (!state->answer.reply.miss.kind) return;
    buffer_append_text(note, TEXT("; "));
    cache_miss_describe(&state->answer.reply.miss, note);
}

static void generating_after_answer(Call *call) {
    Generating *state = call->state;
    slot_use_finish(&state->slot_use, call);
    forecasting_start(call, &state->next, state->answer.reply.choices, state->prompts);
}

static void generating_free(void *context) {
    Generating *state = context;
    answer_free(&state->answer);
    slot_use_free(&state->slot_use);
    chat_template_free(state->chat);
    next_turn_free(&state->next);
    recent_prompt_free(state->recent);
    for (size_t i = 0; i < QUERY_MAX_CHOICES; i++) buffer_free(&state->prompts[i]);
}

const CallKind GENERATION_CALL = {
    generating_prepare,  LIMIT_QUEUE,     generating_request,      generating_take,
    generating_write,    WRITE_FACTOR,    generating_write_event,  generating_held_bytes,
    generating_describe, generating_free, generating_after_answer,
};
