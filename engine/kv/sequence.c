#include "engine/kv/sequence.h"

#include <assert.h>
#include <stdlib.h>

#include "base/common.h"

// The most pages of a group that a sequence holds at once: its window, a step and a row ahead,
// which need not start with a page.
static int group_most_pages(const CacheGroup *group, int row_count) {
    return group->window ? DIVIDE_UP(group->window + row_count + 1, PAGE_TOKENS) + 1
                         : INT32_MAX / 2;
}

uint64_t cache_least_pages(const Program *program, const Capacity *capacity, int context_size) {
    uint64_t sum = 2 * (uint64_t)capacity->state_page_count;
    // Twice a window: a sequence holds the one that it has resumed from while another is fetched.
    for (int i = 0; i < program->group_count; i++)
        sum += MIN(DIVIDE_UP(program->groups[i].memory_size ?: context_size, PAGE_TOKENS),
                   2 * group_most_pages(&program->groups[i], capacity->row_count));
    return sum;
}

int cache_demote(Cache *cache, const PageName *names, int count) {
    int demoted_count = 0;
    for (const PageName *name = names; name < names + count; name++) {
        for (int i = 0; i < cache->group_count + cache->state_page_count; i++) {
            int group = i < cache->group_count ? i : FIRST_STATE_GROUP + i - cache->group_count;
            int32_t page = pages_find(&cache->pool, name, group);
            if (page == NO_PAGE && group >= FIRST_STATE_GROUP) break; // most have no snapshot
            demoted_count += page != NO_PAGE && pages_demote(&cache->pool, page);
        }
    }
    return demoted_count;
}

// Of a sequence's tables, those that do not grow with its tokens.
static size_t cache_fixed_entry_count(const Cache *cache) {
    return cache->memory_page_count + (size_t)MOST_STATES * cache->state_page_count;
}

bool sequence_create(Sequence *sequence, const int32_t *prompt, int prompt_size, int capacity,
                     const Cache *cache, const PageName *root, Error *error) {
    size_t page_capacity = DIVIDE_UP((size_t)capacity, PAGE_TOKENS);
    *sequence = (Sequence){.tokens = malloc(capacity * sizeof(int32_t)),
                           .token_capacity = capacity,
                           .wanted_position = prompt_size - 1,
                           .names = malloc((1 + page_capacity) * sizeof(PageName))};
    size_t entry_count = cache->group_count * page_capacity;
    int32_t *tables = sequence->pages[0] =
        malloc((entry_count + cache_fixed_entry_count(cache)) * sizeof(int32_t));
    if (!sequence->tokens || !sequence->names || !tables) return error_memory(error);
    for (int group = 1; group < cache->group_count; group++)
        sequence->pages[group] = tables + group * page_capacity;
    sequence->memory = (Memory){cache->memory_page_count, tables + entry_count};
    sequence->states =
        (States){cache->state_page_count, tables + entry_count + cache->memory_page_count};
    sequence->names[0] = *root;
    if (prompt_size > sequence_short_room(sequence, cache)) sequence_make_long(sequence);
    for (int i = 0; i < prompt_size; i++) sequence_append(sequence, prompt[i]);
    return true;
}

void sequence_destroy(Sequence *sequence) {
    free(sequence->tokens);
    free(sequence->names);
    free(sequence->pages[0]);
}

const PictureRange *sequence_next_picture(const Sequence *sequence, int position) {
    if (!sequence->picture_count) return NULL;
    const PictureRange *range =
        picture_range_before(sequence->pictures, sequence->picture_count, position);
    range = !range ? sequence->pictures : range + (position >= range->position + range->row_count);
    return range < sequence->pictures + sequence->picture_count ? range : NULL;
}

int sequence_featured_count(const Sequence *sequence) {
    if (memory_is_awaited(&sequence->memory)) return 0;
    const PictureRange *range =
        sequence_next_picture(sequence, MAX(sequence->computed_count, sequence->featured_end));
    return MAX(0, (range ? range->position : sequence->token_count) - sequence->computed_count);
}

// A range enters the name of each page that it has rows in.
static void sequence_name_page(Sequence *sequence, int page) {
    PageName *name = &sequence->names[1 + page];
    int start = page * PAGE_TOKENS;
    *name = name_of_page(name - 1, sequence->tokens + start);
    for (const PictureRange *range = sequence_next_picture(sequence, start);
         range && range->position < start + PAGE_TOKENS;
         range = sequence_next_picture(sequence, range->position + range->row_count))
        *name = name_with_picture(name, &sequence->picture_names[range - sequence->pictures],
                                  range->position);
}

void sequence_rename(Sequence *sequence) {
    for (int page = 0; page < sequence->token_count / PAGE_TOKENS; page++)
        sequence_name_page(sequence, page);
}

void sequence_append(Sequence *sequence, int32_t token) {
    assert(sequence->token_count < sequence->token_capacity);
    sequence->tokens[sequence->token_count++] = token;
    if (sequence->token_count % PAGE_TOKENS == 0)
        sequence_name_page(sequence, sequence->token_count / PAGE_TOKENS - 1);
}

size_t sequence_bytes(const Sequence *sequence, const Cache *cache) {
    size_t page_count = DIVIDE_UP((size_t)sequence->token_count, PAGE_TOKENS);
    size_t entry_count = cache->group_count * page_count + cache_fixed_entry_count(cache);
    return (sequence->token_count + entry_count) * sizeof(int32_t) + page_count * sizeof(PageName);
}

// At a boundary it has two states.
int sequence_lacking_pages(const Sequence *sequence, const Cache *cache, int row_count) {
    int page_count = DIVIDE_UP(sequence->token_count, PAGE_TOKENS) - sequence->page_count;
    int sum = (2 - sequence->states.count) * sequence->states.page_count +
              cache->memory_page_count - memory_held_count(&sequence->memory);
    for (int i = 0; i < cache->group_count; i++)
        sum += MIN(page_count, group_most_pages(&cache->groups[i], row_count));
    return sum;
}

void sequence_make_long(Sequence *sequence) {
    assert(!sequence->page_count && !sequence->is_long);
    PageName *names = sequence->names;
    sequence->is_long = true;
    sequence->published_count = 0;
    names[0] = name_with_salt(&names[0], TEXT("long"));
    sequence_rename(sequence);
}

static int first_page_seen(const CacheGroup *group, int position) {
    return group_first_visible(group, position) / PAGE_TOKENS;
}

static int32_t sequence_find(const Sequence *sequence, const Cache *cache, int group, int page) {
    return pages_find(&cache->pool, &sequence->names[1 + page], group);
}

// Gives back the pages from `first` on, the last one first, so that a chain is evicted from its
// tail.
static void sequence_trim(Sequence *sequence, Cache *cache, int first) {
    for (; sequence->page_count > first; sequence->page_count--) {
        for (int group = 0, page = sequence->page_count - 1; group < cache->group_count; group++) {
            if (page < sequence->first_pages[group]) continue;
            pages_release(&cache->pool, sequence->pages[group][page]);
        }
    }
}

static void sequence_leave_windows(Sequence *sequence, Cache *cache) {
    for (int group = 0; group < cache->group_count; group++) {
        int first = first_page_seen(&cache->groups[group], sequence->computed_count);
        for (int page = MIN(first, sequence->page_count); page-- > sequence->first_pages[group];) {
            pages_release(&cache->pool, sequence->pages[group][page]);
        }
        sequence->first_pages[group] = first;
    }
}

static bool cache_can_have(const Cache *cache, const PageName *name, int group, bool with_stored) {
    return pages_find(&cache->pool, name, group) != NO_PAGE ||
           (with_stored && cache->is_stored(cache->context, name, group));
}

static bool sequence_can_have_state(const Sequence *sequence, const Cache *cache, int page,
                                    bool with_stored) {
    for (int i = 0; i < cache->state_page_count; i++) {
        if (!cache_can_have(cache, &sequence->names[1 + page], FIRST_STATE_GROUP + i, with_stored))
            return false;
    }
    return true;
}

// The most pages that the sequence could count as computed, having `own_count` full ones itself.
// Marks the last place where only the state is missing.
static int sequence_longest_hit(Sequence *sequence, const Cache *cache, int own_count,
                                bool with_stored) {
    int after_gap[MAX_CACHE_GROUPS] = {0}, longest = own_count;
    for (int count = own_count + 1; count * PAGE_TOKENS <= sequence->wanted_position; count++) {
        bool resumable = true;
        for (int group = 0; group < cache->group_count; group++) {
            if (!cache_can_have(cache, &sequence->names[count], group, with_stored)) {
                if (!cache->groups[group].window) return longest;
                after_gap[group] = count;
            }
            resumable &=
                after_gap[group] <= first_page_seen(&cache->groups[group], count * PAGE_TOKENS);
        }
        if (!resumable) continue;
        int *fork = &sequence->states.marks[MARK_FORK];
        if (sequence_can_have_state(sequence, cache, count - 1, with_stored)) {
            longest = count;
        } else {
            *fork = MAX(*fork, count * PAGE_TOKENS);
        }
    }
    return longest;
}

static bool sequence_can_fetch_memory(const Sequence *sequence, const Cache *cache) {
    if (!memory_is_awaited(&sequence->memory) || !cache->is_stored) return false;
    for (int i = 0; i < cache->memory_page_count; i++) {
        if (!cache_can_have(cache, &sequence->names[0], FIRST_MEMORY_GROUP + i, true)) return false;
    }
    return true;
}

int sequence_resume(Sequence *sequence, Cache *cache) {
    memory_resume(&sequence->memory, &cache->pool, &sequence->names[0]);
    int before = sequence->computed_count, own_count = before / PAGE_TOKENS;
    int hit_count = sequence_longest_hit(sequence, cache, own_count, false);
    if (hit_count == own_count) return 0;
    sequence_trim(sequence, cache, own_count);
    sequence->computed_count = sequence->followed_count = hit_count * PAGE_TOKENS;
    sequence_leave_windows(sequence, cache);
    for (int group = 0; group < cache->group_count; group++) {
        for (int page = MAX(own_count, sequence->first_pages[group]); page < hit_count; page++) {
            sequence->pages[group][page] = sequence_find(sequence, cache, group, page);
            pages_retain(&cache->pool, sequence->pages[group][page]);
        }
    }
    sequence->page_count = hit_count;
    states_resume(&sequence->states, &cache->pool, &sequence->names[hit_count]);
    return sequence->computed_count - before;
}

bool sequence_has_stored_hit(Sequence *sequence, const Cache *cache) {
    int own_count = sequence->computed_count / PAGE_TOKENS;
    return cache->is_stored && sequence_longest_hit(sequence, cache, own_count, true) > own_count;
}

static void fetch_add(Fetch *fetch, PagePool *pool, const PageName *name, int group) {
    int32_t found = pages_find(pool, name, group);
    if (found != NO_PAGE) pages_retain(pool, found);
    fetch->items[fetch->count++] =
        (FetchedPage){{*name, group, found}, {.page = NO_PAGE}, found != NO_PAGE};
}

bool sequence_plan_fetch(Sequence *sequence, Cache *cache, Fetch *fetch) {
    PagePool *pool = &cache->pool;
    int own_count = sequence->computed_count / PAGE_TOKENS;
    int hit_count = sequence_longest_hit(sequence, cache, own_count, cache->is_stored != NULL);
    bool takes_memory = sequence_can_fetch_memory(sequence, cache);
    if (hit_count == own_count && !takes_memory) return false;
    for (int i = 0; takes_memory && i < cache->memory_page_count; i++)
        fetch_add(fetch, pool, &sequence->names[0], FIRST_MEMORY_GROUP + i);
    for (int page = 0; page < hit_count; page++) {
        for (int group = 0; group < cache->group_count; group++) {
            if (page < first_page_seen(&cache->groups[group], hit_count * PAGE_TOKENS)) continue;
            fetch_add(fetch, pool, &sequence->names[1 + page], group);
        }
    }
    for (int i = 0; i < cache->state_page_count; i++)
        fetch_add(fetch, pool, &sequence->names[hit_count], FIRST_STATE_GROUP + i);
    // Only now, so that no page of the hit is evicted for another.
    for (FetchedPage *item = fetch->items; item < fetch->items + fetch->count; item++) {
        if (item->is_filled) continue;
        int evicted_count = pool->evicted_count;
        item->wanted.page = pages_acquire(pool);
        if (pool->evicted_count > evicted_count)
            item->evicted = pool->evicted[--pool->evicted_count];
    }
    return true;
}

void fetch_finish(Fetch *fetch, Cache *cache) {
    while (fetch->count) {
        const FetchedPage *item = &fetch->items[--fetch->count];
        int32_t page = item->wanted.page;
        if (item->is_filled)
            page = pages_publish(&cache->pool, page, &item->wanted.name, item->wanted.group, false);
        pages_release(&cache->pool, page);
    }
}

int sequence_reserve(Sequence *sequence, Cache *cache, int row_count) {
    while (sequence->page_count * PAGE_TOKENS < sequence->computed_count + row_count &&
           pages_available(&cache->pool) >= cache->group_count) {
        for (int group = 0; group < cache->group_count; group++) {
            sequence->pages[group][sequence->page_count] = pages_acquire(&cache->pool);
        }
        sequence->page_count++;
    }
    return MIN(row_count, sequence->page_count * PAGE_TOKENS - sequence->computed_count);
}

bool sequence_must_follow(const Sequence *sequence, const Cache *cache, int end) {
    int start = sequence->followed_count;
    for (const CacheGroup *group = cache->groups; group < cache->groups + cache->group_count;
         group++) {
        if (first_page_seen(group, end) > first_page_seen(group, start)) return true;
    }
    return end / PAGE_TOKENS > start / PAGE_TOKENS;
}

void sequence_commit(Sequence *sequence, Cache *cache, int row_count) {
    int page = sequence->computed_count / PAGE_TOKENS;
    sequence->computed_count += row_count;
    for (; !sequence->is_whole && page < sequence->computed_count / PAGE_TOKENS; page++) {
        for (int group = 0; group < cache->group_count; group++) {
            int32_t *entry = &sequence->pages[group][page];
            *entry = pages_publish(&cache->pool, *entry, &sequence->names[1 + page], group,
                                   sequence->is_private);
        }
    }
    sequence_leave_windows(sequence, cache);
    states_commit(&sequence->states, &cache->pool, sequence->computed_count, sequence->names,
                  sequence->is_private);
}

static void cache_keep(Cache *cache, const PageName *name, int group) {
    int32_t page = pages_find(&cache->pool, name, group);
    if (page != NO_PAGE) {
        pages_retain(&cache->pool, page);
        pages_release(&cache->pool, page);
    } else if (cache->keep_stored) {
        cache->keep_stored(cache->context, name, group);
    }
}

// The full groups' pages need no help: the sequence uses them itself.
void sequence_keep_turn(const Sequence *sequence, Cache *cache) {
    int count = sequence->states.marks[MARK_TURN_START] / PAGE_TOKENS;
    for (int group = 0; group < cache->group_count; group++) {
        if (!cache->groups[group].window) continue;
        for (int page = first_page_seen(&cache->groups[group], count * PAGE_TOKENS); page < count;
             page++)
            cache_keep(cache, &sequence->names[1 + page], group);
    }
    for (int i = 0; count && i < cache->state_page_count; i++)
        cache_keep(cache, &sequence->names[count], FIRST_STATE_GROUP + i);
}

int sequence_own_page_count(const Sequence *sequence, const Cache *cache) {
    const States *states = &sequence->states;
    int count = 0;
    for (int i = 0; i < memory_held_count(&sequence->memory); i++)
        count += pages_reference_count(&cache->pool, sequence->memory.table[i]) == 1;
    for (int i = 0; i < states->count * states->page_count; i++)
        count += pages_reference_count(&cache->pool, states->tables[i]) == 1;
    for (int group = 0; group < cache->group_count; group++) {
        for (int page = sequence->first_pages[group]; page < sequence->page_count; page++)
            count += pages_reference_count(&cache->pool, sequence->pages[group][page]) == 1;
    }
    return count;
}

void sequence_release(Sequence *sequence, Cache *cache) {
    states_release(&sequence->states, &cache->pool);
    sequence_trim(sequence, cache, 0);
    memory_release(&sequence->memory, &cache->pool);
    sequence->computed_count = sequence->followed_count = sequence->featured_end = 0;
    memset(sequence->first_pages, 0, sizeof sequence->first_pages);
}
