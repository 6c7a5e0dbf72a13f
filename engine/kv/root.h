// A model's root: the hash of all that decides a page's bits and layout, besides its tokens. A pure
// function, for any thread.
//
// It hashes what a program means, and not how it is written down:
//
//     an op           its kind's name, its flags, its device, and each field that is not 0, by name
//     an activation   the op that wrote or spoiled it last
//     a layer's state its place in a page, and the op that wrote it last
//     a weight        its format's name, its shape, and the digest of its bytes
//
// So stored pages outlast a change to the numbers of buffers and weights, to the order of
// independent ops, or to the table of ops.
#pragma once

#include "base/error.h"
#include "engine/kv/names.h"
#include "engine/model/weights/digest.h"

typedef struct {
    const Program *program;
    const OpInfo *kinds;         // OPS
    const WeightDigest *digests; // for each weight
    const char *numerics;        // of the device
    const uint8_t *op_devices;   // likewise
} RootSource;

// Fails only for want of memory.
bool root_of_model(const RootSource *source, PageName *root, Error *error);
