// Messages are weighed by the tokens of their text, without a template. The weights only space the
// cuts evenly; whether a cut is enough is decided by rendering what it leaves.
#include "server/api/truncation.h"

#include "base/common.h"
#include "engine/text/grammar/interner.h"

enum {
    USUAL_ANSWER_TOKENS = 8192, // room for an answer without a limit, or a quarter of the context
    MESSAGE_TOKENS = 4,         // about what a template adds to each
    CUTS_PER_CONTEXT = 3,       // or up to twice as many, in the part that messages can take
};

size_t truncation_prompt_limit(const Request *request, size_t context_size) {
    size_t answer = request->max_tokens > 0 ? MIN((size_t)request->max_tokens, context_size / 2)
                                            : MIN(context_size / 4, USUAL_ANSWER_TOKENS);
    return context_size - answer;
}

typedef struct {
    size_t weight_before; // of all earlier messages
    size_t first_call;    // the earliest message with a call that this or a later one answers
    size_t turn_start;    // the user's last message up to this one, or SIZE_MAX
} Place;

typedef struct {
    const Prompter *prompter;
    const Query *query;
    PromptCounter *count;
    ApiError *error;
    size_t token_limit;
    size_t opening_count; // of instructions
    Place *places;        // one for each message, and one for the end
    Json *kept;           // room for all messages
} Truncation;

// ---- Weights ----

// Appends all strings, and returns the tokens of their pictures. A picture's marker is left out,
// since it differs from one request to the next.
static size_t gather_text(const Truncation *truncation, const Json *json, Buffer *out) {
    const Tower *tower = truncation->prompter->tower;
    size_t weight = 0;
    Text text = json_text(json);
    for (size_t at = 0; at < text.size;) {
        Marker marker = picture_list_find(&truncation->query->pictures, text, at);
        buffer_append_text(out, text_slice(text, at, marker.start));
        at = marker.start + MARKER_BYTES;
        if (!marker.picture) break;
        Layout layout =
            tower_lay_out(tower, marker.picture->picture.size, marker.picture->is_low_detail);
        weight += (size_t)tower_tokens(tower, &layout);
    }
    for (size_t i = 0; json && i < json->count; i++)
        weight += 1 + gather_text(truncation, &json->items[i], out);
    return weight;
}

static bool weigh(const Truncation *truncation, const Json *json, size_t *weight) {
    Buffer text = {0}, tokens = {0};
    Error cause;
    *weight = gather_text(truncation, json, &text);
    TokenizerInput input = {buffer_text(&text), .token_limit = truncation->token_limit + 1,
                            .stops_quietly = true};
    bool ok = text.failed
                  ? error_memory(&cause)
                  : tokenizer_encode(truncation->prompter->tokenizer, &input, &tokens, &cause);
    *weight += BUFFER_COUNT(&tokens, int32_t);
    buffer_free(&text);
    buffer_free(&tokens);
    return ok || api_error_from(truncation->error, &cause, "messages");
}

// ---- Places to cut ----

static bool describe_places(const Truncation *truncation) {
    const Json *messages = truncation->query->messages;
    size_t turn_start = SIZE_MAX, weight;
    for (size_t i = 0; i < messages->count; i++) {
        Place *place = &truncation->places[i];
        if (!weigh(truncation, &messages->items[i], &weight)) return false;
        if (api_has_role(&messages->items[i], "user")) turn_start = i;
        place->turn_start = turn_start;
        place[1].weight_before = place->weight_before + weight + MESSAGE_TOKENS;
    }
    return true;
}

// A result belongs to the last call before it with its id, as some clients use an id again.
static bool pair_calls(const Truncation *truncation) {
    const Json *messages = truncation->query->messages;
    Place *places = truncation->places;
    Interner ids = {0};
    Buffer callers = {0}; // for each id, the index of its message
    for (size_t i = 0; i < messages->count && !ids.failed && !callers.failed; i++) {
        const Json *message = &messages->items[i], *calls = json_get(message, "tool_calls");
        Text id = json_text(json_get(message, "tool_call_id"));
        uint32_t number;
        bool is_paired = callers.data && api_has_role(message, "tool") &&
                         interner_find(&ids, id.data, id.size, &number);
        places[i].first_call = is_paired ? BUFFER_ITEMS(&callers, size_t)[number] : i;
        for (size_t k = 0; calls && k < calls->count; k++) {
            id = json_text(json_get(&calls->items[k], "id"));
            number = interner_add(&ids, id.data, id.size);
            if (number < BUFFER_COUNT(&callers, size_t)) {
                BUFFER_ITEMS(&callers, size_t)[number] = i;
            } else {
                buffer_append(&callers, &i, sizeof i);
            }
        }
    }
    for (size_t i = messages->count; i > 1; i--)
        places[i - 2].first_call = MIN(places[i - 2].first_call, places[i - 1].first_call);
    bool ok = !ids.failed && !callers.failed;
    interner_free(&ids);
    buffer_free(&callers);
    return ok || api_error_memory(truncation->error);
}

// A cut is the index of the first message that stays.
static bool is_cut(const Truncation *truncation, size_t index) {
    return api_has_role(&truncation->query->messages->items[index], "user|assistant") &&
           truncation->places[index].first_call == index;
}

static size_t weight_dropped(const Truncation *truncation, size_t cut) {
    const Place *places = truncation->places;
    return places[cut].weight_before - places[truncation->opening_count].weight_before;
}

// One after every `step` of weight, and then the last that there can be.
static size_t list_cuts(const Truncation *truncation, size_t step, size_t *cuts) {
    size_t count = 0, last = truncation->opening_count;
    for (size_t i = last + 1; i < truncation->query->messages->count; i++) {
        if (!is_cut(truncation, i)) continue;
        if (weight_dropped(truncation, i) / step > weight_dropped(truncation, last) / step)
            cuts[count++] = i;
        last = i;
    }
    if (!count || cuts[count - 1] != last) cuts[count++] = last;
    return count;
}

// ---- The search ----

static Json keep_from(const Truncation *truncation, size_t cut) {
    const Json *messages = truncation->query->messages;
    Json list = {JSON_ARRAY, .items = truncation->kept};
    size_t turn_start = cut < messages->count ? truncation->places[cut].turn_start : SIZE_MAX;
    for (size_t i = 0; i < messages->count; i++) {
        if (i < truncation->opening_count || i == turn_start || i >= cut)
            truncation->kept[list.count++] = messages->items[i];
    }
    return list;
}

// A failure is left in `failure`, and counts as no fit.
static bool fits(const Truncation *truncation, const Json *messages, ApiError *failure) {
    Query query = *truncation->query;
    query.messages = messages;
    size_t count;
    *failure = (ApiError){0};
    return truncation->count(truncation->prompter, query, &count, failure) &&
           count <= truncation->token_limit;
}

static bool is_about_length(const ApiError *failure) {
    return !failure->status || !strcmp(failure->code, "context_length_exceeded");
}

// A conversation may be so long that the template gives up on it. Any other failure is the
// client's to see, and must not be cut away with the message that caused it.
static bool is_excused(const Truncation *truncation, size_t cut, const ApiError *failure) {
    size_t weight = truncation->places[truncation->query->messages->count].weight_before -
                    truncation->places[cut].weight_before;
    if (is_about_length(failure) ||
        (failure->status == STATUS_BAD_REQUEST && weight > truncation->token_limit))
        return true;
    *truncation->error = *failure;
    return false;
}

// The weight between two cuts. It is a power of two, so that cuts seldom move when the limit or the
// tools change a little. A wordy template needs a smaller one than the weights suggest, so two
// steps have to fit. That is tried on the conversation's start, which is the same in every turn.
static size_t choose_step(const Truncation *truncation, size_t tools_weight) {
    size_t opening_count = truncation->opening_count, limit = truncation->token_limit, step = 1;
    size_t fixed = truncation->places[opening_count].weight_before + tools_weight;
    while (fixed + 2 * step * CUTS_PER_CONTEXT <= limit) step *= 2;
    Json start = *truncation->query->messages;
    start.count--;
    for (; step > 1; step /= 2) {
        while (start.count > opening_count && (!is_cut(truncation, start.count) ||
                                               weight_dropped(truncation, start.count) > 2 * step))
            start.count--;
        ApiError failure;
        if (start.count <= opening_count || fits(truncation, &start, &failure) ||
            !is_about_length(&failure))
            break;
    }
    return step;
}

const Json *truncation_fit(const Prompter *prompter, const Query *query, PromptCounter *count,
                           Arena *arena, ApiError *error) {
    const Json *messages = query->messages;
    Truncation truncation = {
        prompter, query, count, error,
        truncation_prompt_limit(&query->request, (size_t)prompter->context_size)};
    ApiError failure;
    if (fits(&truncation, messages, &failure)) return messages;

    while (truncation.opening_count < messages->count &&
           api_has_role(&messages->items[truncation.opening_count], "system|developer"))
        truncation.opening_count++;
    Json *list = api_create_list(arena, JSON_ARRAY, messages->count, &truncation.kept, error);
    truncation.places = ARENA_NEW(arena, Place, messages->count + 1);
    size_t *cuts = ARENA_NEW(arena, size_t, messages->count + 1), tools_weight;
    if (!list || !truncation.places || !cuts) {
        api_error_memory(error);
        return NULL;
    }
    if (!describe_places(&truncation) || !pair_calls(&truncation) ||
        !weigh(&truncation, query->rules.tools, &tools_weight) ||
        !is_excused(&truncation, 0, &failure))
        return NULL;

    size_t low = 0, high = list_cuts(&truncation, choose_step(&truncation, tools_weight), cuts) - 1;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        *list = keep_from(&truncation, cuts[middle]);
        if (fits(&truncation, list, &failure)) {
            high = middle;
        } else if (is_excused(&truncation, cuts[middle], &failure)) {
            low = middle + 1;
        } else {
            return NULL;
        }
    }
    *list = keep_from(&truncation, cuts[low]);
    return list;
}
