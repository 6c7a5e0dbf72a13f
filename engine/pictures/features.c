#include "engine/pictures/features.h"

static bool fill_from(void *context, void *page) {
    const Text *bytes = context;
    memcpy(page, bytes->data, bytes->size);
    return true;
}

// For one that is there, this counts as a use.
static void keep(FeatureTiers tiers, const PageName *key, Text bytes) {
    store_put(tiers.store, key, bytes.size, false, fill_from, &bytes);
}

// ---- Files ----

#define WHOLE TEXT("whole")

static PageName file_key(const Picture *picture, Text salt) {
    return name_of_parts('W', (Text[]){BYTES_OF(picture->digest, sizeof picture->digest), salt}, 2);
}

bool features_know_file(FeatureTiers tiers, const Picture *picture, Text salt, bool may_wait) {
    if (!tiers.store) return false;
    PageName key = file_key(picture, salt);
    bool is_known = store_has(tiers.store, &key);
    if (!is_known && may_wait && tiers.remote) {
        remote_ask(tiers.remote, &key, 1);
        is_known = remote_has(tiers.remote, &key);
    }
    if (is_known) features_note_file(tiers, picture, salt);
    return is_known;
}

void features_note_file(FeatureTiers tiers, const Picture *picture, Text salt) {
    if (!tiers.store) return;
    PageName key = file_key(picture, salt);
    keep(tiers, &key, WHOLE);
    if (tiers.remote) remote_put(tiers.remote, &key, WHOLE.size, fill_from, &WHOLE);
}

// ---- Features ----

typedef struct {
    PageName key;
    float *rows;
    size_t size_bytes;
    bool is_filled;
} Block;

static Block block_of(const ViewFeatures *view, int index) {
    const int place[] = {view->view, index};
    int first = index * FEATURE_BLOCK_ROWS;
    return (Block){name_of_parts('B', (Text[]){BYTES_OF(&view->picture, 1), BYTES_OF(place, 2)}, 2),
                   view->rows + (size_t)first * view->width,
                   (size_t)MIN(FEATURE_BLOCK_ROWS, view->row_count - first) * view->width *
                       sizeof(float)};
}

static Text block_bytes(const Block *block) {
    return (Text){(const char *)block->rows, block->size_bytes};
}

static bool block_take(void *context, size_t index, const void *page) {
    (void)index;
    Block *block = context;
    if (page) memcpy(block->rows, page, block->size_bytes);
    block->is_filled = page != NULL;
    return true;
}

// It goes on to a remote that lacks it, since pages that end inside it may be about to.
static void block_share(FeatureTiers tiers, const Block *block) {
    Text bytes = block_bytes(block);
    if (tiers.remote && !remote_has(tiers.remote, &block->key))
        remote_put(tiers.remote, &block->key, bytes.size, fill_from, &bytes);
}

bool features_load(FeatureTiers tiers, const ViewFeatures *view, int first_row) {
    int count = DIVIDE_UP(view->row_count, FEATURE_BLOCK_ROWS);
    for (int index = first_row / FEATURE_BLOCK_ROWS; tiers.store && index < count; index++) {
        Block block = block_of(view, index);
        block.is_filled = store_get(tiers.store, &block.key, block.rows, block.size_bytes);
        if (!block.is_filled && tiers.remote)
            remote_read(tiers.remote, &block.key, 1, block.size_bytes, block_take, &block);
        if (!block.is_filled) return false;
        keep(tiers, &block.key, block_bytes(&block));
        if (index == count - 1) block_share(tiers, &block);
    }
    return tiers.store != NULL;
}

// The last block is wanted most: it comes last in the store, and reaches even a remote that lags.
void features_save(FeatureTiers tiers, const ViewFeatures *view) {
    int count = DIVIDE_UP(view->row_count, FEATURE_BLOCK_ROWS);
    for (int index = 0; tiers.store && index < count; index++) {
        Block block = block_of(view, index);
        keep(tiers, &block.key, block_bytes(&block));
        if (tiers.remote && (index == count - 1 || remote_has_room(tiers.remote)))
            block_share(tiers, &block);
    }
}
