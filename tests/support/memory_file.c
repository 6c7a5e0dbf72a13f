#include "tests/support/memory_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

MemoryFile memory_file_create(const void *data, size_t size) {
    MemoryFile file = {memfd_create("input", 0)};
    if (write(file.descriptor, data, size) != (ssize_t)size) abort();
    snprintf(file.path, sizeof file.path, "/proc/self/fd/%d", file.descriptor);
    return file;
}
