// Takes one picture or sound through its encoder, between the engine's steps. All rows attend to
// each other, so the ops are cut into stages before each attention, and a *piece* is some rows of
// one stage. However the work is cut into pieces, its results have the same bits.
//
// One thread at a time.
#pragma once

#include "base/arena.h"
#include "engine/model/builder/stashes.h"
#include "kernels/device.h"

typedef struct Pieces Pieces;

// What differs between pictures and sounds. `first` is a stage's first op.
typedef struct {
    int (*row_count)(const Pieces *pieces, const Op *first);
    Run (*run)(const Pieces *pieces, const Op *first, int first_row, int row_count);
    // Fills a row for an OP_RECEIVE. False if that just takes the same row of its stash.
    bool (*receive)(const Pieces *pieces, const Op *op, int row, float *values);
} PiecesKind;

struct Pieces {
    // The owner sets these. The ops are the program's second pass, or else all.
    const PiecesKind *kind;
    void *owner;
    Device *device;
    const Program *program;
    const Capacity *capacity;
    Sample *samples; // for runs that have outputs
    float *features; // where STASH_FEATURES and the next ones go, side by side
    int feature_width;
    double row_seconds; // of a layer, as last measured; or 0

    bool is_under_way;
    Arena arena;
    float *stashes[STASH_FEATURES];
    int first_op, first_row; // of the next piece
    bool is_resident;        // the device still has all rows, as the last stage left them
};

// From the first op, even if it was under way. Stashes that it has must be of the right size.
bool pieces_start(Pieces *pieces, Error *error);
// Computes pieces for about so long, and at least one.
bool pieces_work(Pieces *pieces, double seconds, Error *error);
// Gives up what is under way, and frees the stashes.
void pieces_drop(Pieces *pieces);
