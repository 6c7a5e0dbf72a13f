#include "server/routes/recent_prompts.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/common.h"
#include "engine/kv/names.h"

enum {
    LEAST_PROMPT_TOKENS = 512,
    LEAST_LOST_TOKENS = 256,
    // An agent also sends prompts for its helpers and titles. So few also keep a caller from
    // probing a prompt of somebody who shares its key or address: its own push that one out.
    MOST_PER_OWNER = 4,
    MOST_PROMPTS = 256,
    MOST_BYTES = 32 << 20,
};

struct RecentPrompt {
    PageName owner;
    Outline outline;
    Buffer tokens;
    LIST_ENTRY(RecentPrompt) link;
};

RecentPrompt *recent_prompt_create(const PromptOwner *owner, const Prompter *prompter,
                                   const Query *query, TokenList tokens, Text nonce) {
    if (tokens.count < LEAST_PROMPT_TOKENS || tokens.count > (size_t)prompter->context_size)
        return NULL;
    RecentPrompt *prompt = calloc(1, sizeof *prompt);
    if (!prompt) return NULL;
    const Text parts[] = {BYTES_OF(&owner->caller, 1), text_of(owner->model), owner->cache_salt};
    prompt->owner = name_of_parts('O', parts, COUNT_OF(parts));
    buffer_append(&prompt->tokens, tokens.items, tokens.count * sizeof(int32_t));
    // All pictures have the same placeholders, so each one's first becomes a part of its digest.
    for (size_t i = 0; i < query->request.picture_count && !prompt->tokens.failed; i++) {
        const PromptPicture *shown = &query->request.pictures[i];
        memcpy(BUFFER_ITEMS(&prompt->tokens, int32_t) + shown->starts[0], shown->picture.digest,
               sizeof(int32_t));
    }
    if (!prompt->tokens.failed && outline_make(&prompt->outline, prompter, query, nonce) &&
        recent_prompt_bytes(prompt) <= MOST_BYTES / MOST_PER_OWNER)
        return prompt;
    recent_prompt_free(prompt);
    return NULL;
}

size_t recent_prompt_bytes(const RecentPrompt *prompt) {
    return prompt ? prompt->tokens.size + prompt->outline.text.size + prompt->outline.parts.size
                  : 0;
}

void recent_prompt_free(RecentPrompt *prompt) {
    if (!prompt) return;
    outline_free(&prompt->outline);
    buffer_free(&prompt->tokens);
    free(prompt);
}

static void recent_prompt_drop(RecentPrompt *prompt) {
    LIST_REMOVE(prompt, link);
    recent_prompt_free(prompt);
}

static bool has_owner(const RecentPrompt *prompt, PageName owner) {
    return !name_compare(&prompt->owner, &owner);
}

static CacheMiss explain(const RecentPrompt *earlier, const RecentPrompt *later,
                         size_t cached_count) {
    TokenList old = token_list_of(&earlier->tokens), new = token_list_of(&later->tokens);
    size_t shared_count = tokens_shared_count(old, new);
    CacheMiss miss = {0};
    // A hit that goes past the parting was forecast, or comes from yet another prompt.
    if (cached_count > shared_count || cached_count + LEAST_LOST_TOKENS > MIN(old.count, new.count))
        return miss;
    if (shared_count + LEAST_LOST_TOKENS > MIN(old.count, new.count)) {
        miss.kind = MISS_NO_PARTING; // none that would explain the loss
    } else {
        outline_find_parting(&earlier->outline, &later->outline, &miss);
    }
    miss.shared_count = shared_count;
    return miss;
}

static void recent_prompts_trim(RecentPrompts *recent, PageName owner) {
    size_t count = 0, own_count = 0, bytes = 0;
    for (RecentPrompt *prompt = LIST_FIRST(&recent->items), *next; prompt; prompt = next) {
        next = LIST_NEXT(prompt, link);
        if ((has_owner(prompt, owner) && ++own_count > MOST_PER_OWNER) || ++count > MOST_PROMPTS ||
            (bytes += recent_prompt_bytes(prompt)) > MOST_BYTES)
            recent_prompt_drop(prompt);
    }
}

CacheMiss recent_prompts_add(RecentPrompts *recent, RecentPrompt *prompt, size_t cached_count) {
    RecentPrompt *closest = NULL, *other;
    size_t closest_bytes = 0;
    LIST_FOREACH(other, &recent->items, link) {
        if (!has_owner(other, prompt->owner)) continue;
        size_t bytes = outline_shared_bytes(&other->outline, &prompt->outline);
        if (!closest || bytes > closest_bytes) closest = other, closest_bytes = bytes;
    }
    CacheMiss miss = closest ? explain(closest, prompt, cached_count) : (CacheMiss){0};
    // A conversation's new turn takes the place of its last, and so pushes no other one out.
    if (closest && closest->outline.text.size - closest_bytes < LEAST_LOST_TOKENS)
        recent_prompt_drop(closest);
    LIST_INSERT_HEAD(&recent->items, prompt, link);
    recent_prompts_trim(recent, prompt->owner);
    return miss;
}

void recent_prompts_clear(RecentPrompts *recent) {
    for (RecentPrompt *prompt = LIST_FIRST(&recent->items), *next; prompt; prompt = next) {
        next = LIST_NEXT(prompt, link);
        recent_prompt_drop(prompt);
    }
}

void cache_miss_describe(const CacheMiss *miss, Buffer *out) {
    if (miss->kind == MISS_NO_PARTING) {
        buffer_printf(out, "shares %zu tokens with an earlier prompt, but their pages are gone",
                      miss->shared_count);
        return;
    }
    buffer_printf(out, "parts from an earlier prompt in ");
    if (miss->kind == MISS_IN_MESSAGE)
        buffer_printf(out, "messages[%zu].%s", miss->index, miss->field);
    if (miss->kind == MISS_IN_TOOL) buffer_printf(out, "tools[%zu]", miss->index);
    if (miss->kind == MISS_IN_TEXT) buffer_printf(out, "its text");
    buffer_printf(out, " at offset %" PRId64, miss->offset);
}
