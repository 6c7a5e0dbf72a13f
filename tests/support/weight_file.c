#include "tests/support/weight_file.h"

#include <stdlib.h>
#include <unistd.h>

#include "tests/support/memory_file.h"

static void check_tensor(const Checkpoint *checkpoint, const Tensor *tensor) {
    if (strlen(tensor->name.data) == tensor->name.size &&
        checkpoint_find(checkpoint, tensor->name.data) != tensor)
        abort();
    if (!tensor_size_bytes(tensor)) return;
    Error error;
    void *rows = malloc(tensor_size_bytes(tensor));
    if (!checkpoint_read(checkpoint, tensor, 0, tensor->row_count, rows, &error)) abort();
    free(rows);
}

void fuzz_weight_file(WeightFileReader *reader, const uint8_t *data, size_t size) {
    MemoryFile input = memory_file_create(data, size);
    const char *path = input.path;

    Error error = {0};
    WeightFile file;
    Loader *loader = loader_create(&error);
    if (!loader || !loader_open_file(loader, path, &file, &error)) abort();
    Checkpoint *checkpoint = &loader->checkpoint;
    if (reader(loader, &file, &error) && loader_finish(loader, &error)) {
        for (size_t i = 0; i < checkpoint->tensor_count; i++)
            check_tensor(checkpoint, &checkpoint->tensors[i]);
    } else if (!strstr(error.message, path)) {
        abort();
    }
    checkpoint_close(checkpoint);
    close(input.descriptor);
}
