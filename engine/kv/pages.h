// The pool of KV pages, and the index from names to pages. It only keeps the books: the bytes are
// the device's. One thread at a time.
//
// A page is in use (referenced), cached (unreferenced, but findable by its name) or free. Free
// pages are handed out first, and then the cached page that was released longest ago.
#pragma once

#include "base/error.h"
#include "engine/kv/names.h"

enum { NO_PAGE = -1 };

typedef struct {
    PageName name;
    int group;
    int32_t page;
} PageRecord;

typedef struct {
    struct Page *pages;
    int32_t *buckets;
    uint32_t bucket_mask;
    int page_count, used_count, cached_count;
    int shared_count;  // those in use that have several references
    int touched_count; // pages from here on have never been used, and cost no memory
    int32_t first_free, oldest_cached, newest_cached;
    int32_t oldest_unsaved; // the first of the cached that pages_mark_saved has not passed
    // Cached pages that lost their names, oldest first. Their bytes are whole until the next write.
    // The owner empties the list before it names another page.
    PageRecord *evicted;
    int evicted_count;
} PagePool;

bool pages_create(PagePool *pool, int page_count, Error *error);
void pages_destroy(PagePool *pool);

static inline int pages_available(const PagePool *pool) {
    return pool->page_count - pool->used_count;
}

// Those that can be had without an eviction.
static inline int pages_free_count(const PagePool *pool) {
    return pages_available(pool) - pool->cached_count;
}

// An unnamed page with one reference. Some page must be available.
int32_t pages_acquire(PagePool *pool);
// Evicts every cached page. None may be in use.
void pages_evict_all(PagePool *pool);
void pages_retain(PagePool *pool, int32_t page);
void pages_release(PagePool *pool, int32_t page);
int pages_reference_count(const PagePool *pool, int32_t page);

// Frees the cached pages of this name in some groups, which no lower tier then hears of. Those that
// are in use stay as they are.
void pages_forget(PagePool *pool, const PageName *name, int first_group, int group_count);
// Makes a cached page the next to be evicted. False for one that is in use.
bool pages_demote(PagePool *pool, int32_t page);

// The oldest cached page that has not been marked since it was last used, and is not private.
bool pages_next_unsaved(PagePool *pool, PageRecord *record);
void pages_mark_saved(PagePool *pool);

int32_t pages_find(const PagePool *pool, const PageName *name, int group);
// Names a page that has just been filled; it is never written again. If another page has that name,
// it holds the same bits: the caller's reference moves to it. Returns the page that the caller now
// has. A private page is never listed as evicted, so no lower tier gets it.
int32_t pages_publish(PagePool *pool, int32_t page, const PageName *name, int group,
                      bool is_private);
