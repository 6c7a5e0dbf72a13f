// What a query keeps of its body once its prompts are built.
#include "server/api/api.h"

typedef struct {
    Arena *arena;
    bool failed;
} Keeper;

// NULL for NULL.
static void *keep_items(Keeper *keeper, const void *items, size_t count, size_t size) {
    void *copy = items ? arena_allocate(keeper->arena, count, size) : NULL;
    keeper->failed |= items && !copy;
    return copy ? memcpy(copy, items, count * size) : NULL;
}

#define KEEP_ITEMS(keeper, items, count) keep_items(keeper, items, count, sizeof *(items))

static void keep_text(Keeper *keeper, Text *text) {
    keeper->failed |= !arena_keep(keeper->arena, text);
}

static const Json *keep_json(Keeper *keeper, const Json *json) {
    keeper->failed |= !api_keep_json(keeper->arena, &json);
    return json;
}

static void keep_texts(Keeper *keeper, const Text **texts, size_t count) {
    *texts = arena_copy_texts(keeper->arena, *texts, count);
    keeper->failed |= !*texts;
}

static void keep_request(Keeper *keeper, Request *request) {
    keep_texts(keeper, &request->stops, request->stop_count);
    keep_texts(keeper, &request->bad_words, request->bad_word_count);
    keep_texts(keeper, &request->dry.breakers, request->dry.breaker_count);
    request->biases = KEEP_ITEMS(keeper, request->biases, request->bias_count);
    request->stop_tokens = KEEP_ITEMS(keeper, request->stop_tokens, request->stop_token_count);
    request->spelled_tokens =
        KEEP_ITEMS(keeper, request->spelled_tokens, request->spelled_token_count);
    request->pictures = request_keep_pictures(request, keeper->arena);
    keeper->failed |= !request->pictures;
    keep_text(keeper, &request->grammar);
    keep_text(keeper, &request->grammar_prefix);
    keep_text(keeper, &request->thinking.closing);
}

static const RawPrompt *keep_prompts(Keeper *keeper, const RawPrompt *given, size_t count) {
    RawPrompt *prompts = KEEP_ITEMS(keeper, given, count);
    for (size_t i = 0; prompts && i < count; i++) {
        prompts[i].tokens = KEEP_ITEMS(keeper, prompts[i].tokens, prompts[i].token_count);
        keep_text(keeper, &prompts[i].text);
    }
    return prompts;
}

// The parser reads the tools' names and parameters, and no schema of a response.
static TurnRules keep_rules(Keeper *keeper, const TurnRules *rules, bool with_tools) {
    TurnRules kept = {with_tools ? keep_json(keeper, rules->tools) : NULL, rules->tool_choice,
                      rules->tool_name, rules->parallel, rules->response};
    keep_text(keeper, &kept.tool_name);
    return kept;
}

bool query_keep(Query *query, Arena *arena) {
    static const Json NO_MESSAGES = {JSON_ARRAY};
    Keeper keeper = {arena};
    keep_request(&keeper, &query->request);
    TurnPlan *plan = &query->plan;
    plan->grammar = query->request.grammar;
    plan->grammar_prefix = query->request.grammar_prefix;
    plan->spelled_tokens = query->request.spelled_tokens;
    plan->rules = keep_rules(&keeper, &plan->rules, true);
    query->rules = keep_rules(&keeper, &query->rules, false);
    query->messages = query->messages ? &NO_MESSAGES : NULL;
    query->pictures = (PictureList){0};
    query->template_variables = NULL;
    query->earlier_tokens = (TokenList){0};
    query->go_template = TEXT("");
    keep_text(&keeper, &query->requested_model);
    query->reasoning_effort = TEXT("");
    query->client_tools = keep_json(&keeper, query->client_tools);
    query->repeated = keep_json(&keeper, query->repeated);
    query->prompts =
        keep_prompts(&keeper, query->echo ? query->prompts : NULL, query->prompt_count);
    return !keeper.failed;
}
