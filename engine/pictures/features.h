// Keeps what is known about pictures in the tiers that hold KV pages: that a file is whole, and its
// features. Those are stored by blocks of rows, since a prompt whose pages hit needs only the few
// rows after the last full page. Any thread may call these.
#pragma once

#include "engine/kv/remote.h"
#include "engine/kv/store.h"
#include "engine/media/picture.h"

enum { FEATURE_BLOCK_ROWS = 64 };

// Either may be NULL.
typedef struct {
    Store *store;
    Remote *remote;
} FeatureTiers;

// With `may_wait` it asks the remote too.
bool features_know_file(FeatureTiers tiers, const Picture *picture, Text salt, bool may_wait);
void features_note_file(FeatureTiers tiers, const Picture *picture, Text salt);

// The features of one view.
typedef struct {
    PageName picture; // stands for the file, its layout, the tower and the salt
    int view, row_count, width;
    float *rows;
} ViewFeatures;

// Fills the rows from `first_row` on. False for a miss. It may wait for the disk and the network.
bool features_load(FeatureTiers tiers, const ViewFeatures *view, int first_row);
// It waits for neither.
void features_save(FeatureTiers tiers, const ViewFeatures *view);
