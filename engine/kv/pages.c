#include "engine/kv/pages.h"

#include <assert.h>
#include <stdlib.h>

typedef struct Page {
    PageName name;
    int group;
    bool named, is_private;
    int reference_count;
    int32_t next_in_bucket;
    int32_t older, newer; // among the cached; `newer` also links the free
} Page;

bool pages_create(PagePool *pool, int page_count, Error *error) {
    size_t bucket_count = 1;
    while (bucket_count < (size_t)page_count) bucket_count *= 2;
    *pool = (PagePool){.pages = calloc((size_t)page_count, sizeof(Page)),
                       .buckets = malloc(bucket_count * sizeof(int32_t)),
                       .bucket_mask = (uint32_t)bucket_count - 1,
                       .page_count = page_count,
                       .first_free = NO_PAGE,
                       .oldest_cached = NO_PAGE,
                       .newest_cached = NO_PAGE,
                       .oldest_unsaved = NO_PAGE,
                       .evicted = calloc((size_t)page_count, sizeof(PageRecord))};
    if (!pool->pages || !pool->buckets || !pool->evicted) return error_memory(error);
    for (size_t i = 0; i < bucket_count; i++) pool->buckets[i] = NO_PAGE;
    return true;
}

void pages_destroy(PagePool *pool) {
    free(pool->pages);
    free(pool->buckets);
    free(pool->evicted);
}

// The link that leads to the page with this name, or the one at the end of its bucket.
static int32_t *pages_link(const PagePool *pool, const PageName *name, int group) {
    uint32_t hash;
    memcpy(&hash, name->bytes, sizeof hash);
    int32_t *link = &pool->buckets[(hash + (uint32_t)group) & pool->bucket_mask];
    while (*link != NO_PAGE) {
        Page *page = &pool->pages[*link];
        if (page->group == group && !memcmp(&page->name, name, sizeof *name)) break;
        link = &page->next_in_bucket;
    }
    return link;
}

static void pages_leave_cache(PagePool *pool, const Page *page) {
    *(page->older == NO_PAGE ? &pool->oldest_cached : &pool->pages[page->older].newer) =
        page->newer;
    *(page->newer == NO_PAGE ? &pool->newest_cached : &pool->pages[page->newer].older) =
        page->older;
    if (pool->oldest_unsaved == page - pool->pages) pool->oldest_unsaved = page->newer;
    pool->cached_count--;
}

static void pages_unlist(PagePool *pool, const Page *page) {
    pages_leave_cache(pool, page);
    *pages_link(pool, &page->name, page->group) = page->next_in_bucket;
}

static void pages_free(PagePool *pool, int32_t index) {
    pool->pages[index].newer = pool->first_free;
    pool->first_free = index;
}

static int32_t pages_evict_oldest(PagePool *pool) {
    int32_t index = pool->oldest_cached;
    const Page *page = &pool->pages[index];
    pages_unlist(pool, page);
    if (!page->is_private)
        pool->evicted[pool->evicted_count++] = (PageRecord){page->name, page->group, index};
    return index;
}

void pages_evict_all(PagePool *pool) {
    assert(!pool->used_count);
    while (pool->cached_count) pages_evict_oldest(pool);
    pool->first_free = NO_PAGE;
    pool->touched_count = 0;
}

int32_t pages_acquire(PagePool *pool) {
    assert(pages_available(pool) > 0);
    int32_t index = pool->first_free;
    if (index != NO_PAGE) {
        pool->first_free = pool->pages[index].newer;
    } else if (pool->touched_count < pool->page_count) {
        index = pool->touched_count++;
    } else {
        index = pages_evict_oldest(pool);
    }
    pool->pages[index] = (Page){.reference_count = 1};
    pool->used_count++;
    return index;
}

void pages_retain(PagePool *pool, int32_t index) {
    Page *page = &pool->pages[index];
    assert(page->named);
    pool->shared_count += page->reference_count == 1;
    if (page->reference_count++ > 0) return;
    pages_leave_cache(pool, page);
    pool->used_count++;
}

void pages_release(PagePool *pool, int32_t index) {
    Page *page = &pool->pages[index];
    assert(page->reference_count > 0);
    pool->shared_count -= page->reference_count == 2;
    if (--page->reference_count > 0) return;
    pool->used_count--;
    if (!page->named) {
        pages_free(pool, index);
        return;
    }
    page->older = pool->newest_cached;
    page->newer = NO_PAGE;
    *(page->older == NO_PAGE ? &pool->oldest_cached : &pool->pages[page->older].newer) = index;
    pool->newest_cached = index;
    if (pool->oldest_unsaved == NO_PAGE) pool->oldest_unsaved = index;
    pool->cached_count++;
}

int pages_reference_count(const PagePool *pool, int32_t page) {
    return pool->pages[page].reference_count;
}

void pages_forget(PagePool *pool, const PageName *name, int first_group, int group_count) {
    for (int group = first_group; group < first_group + group_count; group++) {
        int32_t index = pages_find(pool, name, group);
        if (index == NO_PAGE || pool->pages[index].reference_count) continue;
        pages_unlist(pool, &pool->pages[index]);
        pages_free(pool, index);
    }
}

bool pages_demote(PagePool *pool, int32_t index) {
    Page *page = &pool->pages[index];
    if (page->reference_count) return false;
    pages_leave_cache(pool, page);
    page->older = NO_PAGE;
    page->newer = pool->oldest_cached;
    *(page->newer == NO_PAGE ? &pool->newest_cached : &pool->pages[page->newer].older) = index;
    pool->oldest_cached = index;
    pool->cached_count++;
    return true;
}

bool pages_next_unsaved(PagePool *pool, PageRecord *record) {
    for (; pool->oldest_unsaved != NO_PAGE; pages_mark_saved(pool)) {
        const Page *page = &pool->pages[pool->oldest_unsaved];
        *record = (PageRecord){page->name, page->group, pool->oldest_unsaved};
        if (!page->is_private) return true;
    }
    return false;
}

void pages_mark_saved(PagePool *pool) {
    pool->oldest_unsaved = pool->pages[pool->oldest_unsaved].newer;
}

int32_t pages_find(const PagePool *pool, const PageName *name, int group) {
    return *pages_link(pool, name, group);
}

int32_t pages_publish(PagePool *pool, int32_t index, const PageName *name, int group,
                      bool is_private) {
    int32_t *link = pages_link(pool, name, group);
    if (*link != NO_PAGE) {
        pages_retain(pool, *link);
        pages_release(pool, index);
        return *link;
    }
    assert(!pool->pages[index].named);
    pool->pages[index] =
        (Page){*name, group, true, is_private, .reference_count = 1, .next_in_bucket = NO_PAGE};
    return *link = index;
}
