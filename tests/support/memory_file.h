// Bytes as a file, for fuzzing the readers that take a path.
#pragma once

#include <stddef.h>

typedef struct {
    int descriptor; // which the caller closes
    char path[32];
} MemoryFile;

// Aborts if it cannot be written.
MemoryFile memory_file_create(const void *data, size_t size);
