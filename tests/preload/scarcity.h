// A library to preload, which makes one allocation of a process fail, whoever asks for it: a block
// from the malloc family, a mapping or a thread.
//
// It exports `Scarcity *scarcity`. If the variable SCARCITY_FILE names a file, the numbers are
// kept there, so that another process can work them.
#pragma once

#include <stdatomic.h>
#include <stdint.h>

typedef struct {
    _Atomic int64_t countdown; // each allocation takes 1 off, and the one that makes it 0 fails
    _Atomic int64_t block_count, mapped_bytes; // that the process holds
} Scarcity;
