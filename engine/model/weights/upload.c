// Every worker takes chunks that fit its cache, and reads, converts, hashes and uploads each in one
// go, so a byte crosses memory once and no file is held.
#include "engine/model/weights/upload.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "engine/model/weights/fetch.h"

// After so long the workers are let go, so that another model's step can have its turn.
#define TURN_SECONDS 0.05

enum {
    CHUNK_VALUES = 1 << 18,
    // A transposed chunk reads all of its tensor, so it is made larger.
    TRANSPOSED_CHUNK_VALUES = 1 << 20,
    // Of a tensor that is stored by columns, a chunk reads so many rows of each at least.
    LONG_CHUNK_ROWS = 1024,
    // Neighbouring chunks go to one worker: two would wait on each other's faults of one huge page.
    CHUNKS_PER_CLAIM = 32,
};

typedef struct {
    const WeightList *list;
    Device *device;
    Buffer chunks;
    WeightDigest *digests; // of each chunk
    size_t claim_size;
    Staging *stagings; // for each worker
    atomic_size_t next_chunk;
    _Atomic uint64_t done_bytes;
    atomic_bool failed;
    Error *error; // written by the worker that fails first
} Upload;

static void upload_chunk(Upload *upload, size_t index, Staging *staging) {
    const Chunk *chunk = &BUFFER_ITEMS(&upload->chunks, Chunk)[index];
    const Weight *weight = weight_shape(upload->list, chunk->weight);
    const void *rows = fetch_chunk(chunk, staging);
    if (!rows) {
        if (!atomic_exchange(&upload->failed, true)) *upload->error = staging->error;
        return;
    }
    size_t size_bytes = chunk->row_count * format_row_bytes(weight->format, (size_t)weight->width);
    upload->digests[index] = digest_of_rows(weight, chunk->first_row, chunk->row_count, rows);
    upload->device->functions->upload(upload->device, chunk->weight, chunk->first_row,
                                      chunk->row_count, rows);
    upload->done_bytes += size_bytes;
}

static void upload_job(void *context, int worker) {
    Upload *upload = context;
    size_t count = BUFFER_COUNT(&upload->chunks, Chunk);
    double end_seconds = clock_seconds() + TURN_SECONDS;
    for (size_t first;
         (first = atomic_fetch_add(&upload->next_chunk, upload->claim_size)) < count;) {
        for (size_t i = first; i < MIN(count, first + upload->claim_size) && !upload->failed; i++)
            upload_chunk(upload, i, &upload->stagings[worker]);
        if (clock_seconds() > end_seconds) return;
    }
}

// Returns how many a worker may claim at once.
static size_t list_chunks(const WeightList *list, Buffer *chunks) {
    size_t most_claimed = CHUNKS_PER_CLAIM;
    for (int i = 1; i < weight_list_count(list); i++) {
        const Weight *weight = weight_shape(list, i);
        const WeightSource *source = weight_source(list, i);
        int value_count = source->transposed ? TRANSPOSED_CHUNK_VALUES : CHUNK_VALUES;
        int step = ROUND_UP(DIVIDE_UP(value_count, weight->width), UPLOAD_ROW_MULTIPLE);
        int expert_rows = DIVIDE_UP(weight->row_count, source->expert_count);
        if (source->tensor && tensor_is_stored_by_columns(source->tensor))
            step = MAX(step, LONG_CHUNK_ROWS), most_claimed = 1;
        if (source->derivation.derive) step = expert_rows;
        for (int row = 0, count; row < weight->row_count; row += count) {
            count = MIN(step, expert_rows - row % expert_rows);
            buffer_append(chunks, &(Chunk){i, row, count}, sizeof(Chunk));
        }
    }
    return most_claimed;
}

bool weights_upload(const WeightList *list, const Checkpoint *checkpoint, Device *device,
                    Workers *workers, Meter *meter, WeightDigest *digests, Error *error) {
    Upload upload = {list, device, .error = error};
    size_t most_claimed = list_chunks(list, &upload.chunks);
    size_t count = BUFFER_COUNT(&upload.chunks, Chunk);
    upload.claim_size = MAX(1, MIN(most_claimed, count / (4 * (size_t)workers_count(workers))));
    upload.digests = calloc(count + 1, sizeof *upload.digests);
    upload.stagings = calloc((size_t)workers_count(workers), sizeof *upload.stagings);
    bool ok = (!upload.chunks.failed && upload.digests && upload.stagings) || error_memory(error);
    for (int i = 0; ok && i < workers_count(workers); i++) upload.stagings[i] = (Staging){list};
    uint64_t total_bytes = 0;
    for (int i = 1; i < weight_list_count(list); i++)
        total_bytes += weight_bytes(weight_shape(list, i));
    while (ok && upload.next_chunk < count) {
        meter_set(meter, upload.done_bytes, total_bytes);
        workers_run(workers, upload_job, &upload);
        ok = !upload.failed;
    }
    ok = ok && checkpoint_check_unchanged(checkpoint, error); // or they may be of two models
    for (size_t i = 0; ok && i < count; i++)
        digest_add(&digests[BUFFER_ITEMS(&upload.chunks, Chunk)[i].weight], upload.digests[i]);
    for (int i = 0; upload.stagings && i < workers_count(workers); i++)
        staging_free(&upload.stagings[i]);
    free(upload.stagings);
    free(upload.digests);
    buffer_free(&upload.chunks);
    return ok;
}
