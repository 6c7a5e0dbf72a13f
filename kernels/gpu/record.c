// Writes a batch as the record of record.h: all that the kernels know of it, in one copy.
#include "kernels/gpu/split.h"

typedef struct {
    const Gpu *gpu;
    const GpuPass *pass;
    Buffer *record;
    size_t start; // where its GpuStep is
    GpuStep step; // its counts grow as runs are added
    Splitter splitter;
    uint64_t seen_count;
} Writer;

// Of what is added next.
static uint32_t writer_offset(const Writer *writer) {
    return (uint32_t)(writer->record->size - writer->start);
}

// Returns the offset. Without `bytes` it only makes room.
static uint32_t writer_add(Writer *writer, const void *bytes, size_t size_bytes) {
    uint32_t offset = writer_offset(writer);
    void *room = buffer_extend(writer->record, ROUND_UP(size_bytes, sizeof(GpuAddress)));
    if (room && bytes) memcpy(room, bytes, size_bytes);
    return offset;
}

static void writer_set(Writer *writer, uint32_t offset, int index, const void *item, size_t size) {
    if (!writer->record->failed)
        memcpy(writer->record->data + writer->start + offset + index * size, item, size);
}

// Entries that no row of the pass sees are not read.
static void writer_add_page_table(Writer *writer, const Run *run, int group, size_t page_count) {
    const Gpu *gpu = writer->gpu;
    GpuAddress *table = buffer_extend(writer->record, page_count * sizeof *table);
    size_t first = group_first_visible(&gpu->program->groups[group], run->position) / PAGE_TOKENS;
    size_t end =
        writer->pass->groups >> group & 1 ? DIVIDE_UP(run_visible_end(run), PAGE_TOKENS) : 0;
    for (size_t i = 0; table && i < page_count; i++)
        table[i] = i < first || i >= end ? 0 : gpu_page_address(gpu, run->pages[group][i]);
}

static uint32_t writer_add_state(Writer *writer, const int32_t *pages, int page_count) {
    if (!pages) return 0;
    uint32_t offset = writer_offset(writer);
    GpuAddress *table = buffer_extend(writer->record, page_count * sizeof *table);
    for (int i = 0; table && i < page_count; i++)
        table[i] = gpu_page_address(writer->gpu, pages[i]);
    return offset;
}

// After the run's rows.
static void writer_add_run(Writer *writer, const Run *run) {
    const Gpu *gpu = writer->gpu;
    int page_count = state_page_count(&gpu->program->recurrence, gpu->footprint.page_bytes);
    GpuRun entry = {writer->step.counts[0] - run->row_count, run->row_count,
                    .state_after = writer_add_state(writer, run->state_after, page_count)};
    entry.state_before = run->state_before && run->state_before[0] == run->state_after[0]
                             ? entry.state_after
                             : writer_add_state(writer, run->state_before, page_count);
    writer_set(writer, writer->step.runs, writer->step.run_count++, &entry, sizeof entry);
}

static void writer_add_rows(Writer *writer, const Run *run) {
    // A kernel looks a row's own page up, also if the row neither writes nor sees it.
    int end = MAX(run_visible_end(run), run->position + run->row_count);
    size_t page_count = DIVIDE_UP(end, PAGE_TOKENS);
    GpuRow row = {.page_tables = writer_offset(writer),
                  .page_table_bytes = (uint32_t)(page_count * sizeof(GpuAddress)),
                  .run = writer->step.run_count,
                  .adapter = run->adapter,
                  .is_long = run->is_long,
                  .pooling_start = run->pooling_start,
                  .wants_scores = run->wants_scores};
    for (int group = 0; writer->pass->groups >> group; group++)
        writer_add_page_table(writer, run, group, page_count);
    Split split = splitter_next(&writer->splitter, run);
    row.has_span_slots = split.by_spans;
    for (int i = 0; i < run->row_count; i++) {
        row.position = run->position + i;
        row.token = run->earlier_output ? -run->earlier_output : run_token(run, row.position);
        row.visible_end = row_visible_end(&(Row){run, row.position});
        row.part = row_part(&(Row){run, row.position});
        row.recalled_row = row_recalled(&(Row){run, row.position});
        row_coordinates(&(Row){run, row.position}, row.coordinates);
        const float *features =
            writer->pass->has_pictures ? row_features(&(Row){run, row.position}) : NULL;
        row.features =
            features ? writer_add(writer, features, run->pictures->width * sizeof(float)) : 0;
        writer->seen_count += row.visible_end;
        row.first_slot = split.slot_count ? split.first_slot + i * split.slot_count : -1;
        writer_set(writer, writer->step.rows, writer->step.counts[0]++, &row, sizeof row);
    }
}

// After the run's rows.
static void writer_add_outputs(Writer *writer, const Run *run) {
    if (!run->output_count) return;
    const Sampling *sampling = &run->sampling;
    size_t mask_bytes = DIVIDE_UP(writer->pass->vocabulary_size, 32) * sizeof(uint32_t);
    GpuOutput output = {.temperature = sampling->temperature,
                        .top_p = sampling->top_p,
                        .min_p = sampling->min_p,
                        .top_k = sampling->top_k,
                        .top_count = sampling->logprobs ? sampling->top_count : -1};
    for (int left = run->output_count; left > 0; left--) {
        Row row = {run, run->position + run->row_count - left};
        Steer steer = writer->pass->vocabulary_size ? row_steer(&row) : (Steer){0};
        output.adjustment_count = steer.adjustment_count;
        output.adjustments =
            writer_add(writer, steer.adjustments, steer.adjustment_count * sizeof(Adjustment));
        output.allowed = steer.allowed ? writer_add(writer, steer.allowed, mask_bytes) : 0;
        output.row = writer->step.counts[0] - left;
        output.random = (uint64_t)(row_random(&row) * 0x1p64);
        output.next_token = row_next_token(&row);
        writer_set(writer, writer->step.outputs, writer->step.counts[1]++, &output, sizeof output);
    }
}

// Last rows see the most, and last spans and sections are the longest, so they start first.
static void writer_add_run_tasks(Writer *writer, const Run *run, int first_row, Split split) {
    int task_rows = writer->splitter.task_rows;
    int (*start_of)(int) = split.by_spans ? span_start : section_start;
    for (int slot = split.slot_count - 1; slot >= (split.slot_count ? 0 : -1); slot--) {
        for (int row = (run->row_count - 1) / task_rows * task_rows; row >= 0; row -= task_rows) {
            GpuTask task = {first_row + row, MIN(task_rows, run->row_count - row), 0,
                            run_visible_end(run), slot};
            if (slot >= 0) task.start = start_of(slot), task.end = start_of(slot + 1);
            writer->step.most_task_rows = MAX(writer->step.most_task_rows, task.row_count);
            buffer_append(writer->record, &task, sizeof task);
            writer->step.task_count++;
        }
    }
}

// `splitter` is as it was before the first run, so that it makes the same choices again.
static void writer_add_tasks(Writer *writer, const Batch *batch, Splitter splitter, bool are_wide) {
    int first_row = 0;
    for (const Run *run = batch->runs; run < batch->runs + batch->run_count; run++) {
        Split split = splitter_next(&splitter, run);
        if ((run->row_count * splitter.sharer_count > NARROW_QUERIES) == are_wide)
            writer_add_run_tasks(writer, run, first_row, split);
        first_row += run->row_count;
    }
}

// Fills the GpuStep at `start`, and appends what it refers to.
static void write_step(Gpu *gpu, const GpuPass *pass, const Batch *batch, size_t start) {
    Splitter splitter = splitter_begin(gpu, pass, batch);
    Writer writer = {gpu, pass, &gpu->next_record, start, .splitter = splitter};
    writer.step.rows = writer_add(&writer, NULL, batch->row_count * sizeof(GpuRow));
    writer.step.outputs = writer_add(&writer, NULL, batch->output_count * sizeof(GpuOutput));
    bool has_state = writer.pass->has_state;
    if (has_state) writer.step.runs = writer_add(&writer, NULL, batch->run_count * sizeof(GpuRun));
    for (const Run *run = batch->runs; run < batch->runs + batch->run_count; run++) {
        writer_add_rows(&writer, run);
        writer_add_outputs(&writer, run);
        if (has_state) writer_add_run(&writer, run);
    }
    writer.step.tasks = writer_offset(&writer);
    writer_add_tasks(&writer, batch, splitter, true);
    writer.step.wide_task_count = writer.step.task_count;
    writer_add_tasks(&writer, batch, splitter, false);
    writer_set(&writer, 0, 0, &writer.step, sizeof writer.step);
    gpu->next_load = (GpuLoad){MAX(gpu->next_load.task_count, writer.step.task_count),
                               MAX(gpu->next_load.seen_count, writer.seen_count)};
}

// To a memory's layers no run is causal, and each sees up to its `memory_count`, whether that is
// before or after its own positions.
static Batch memory_batch(Gpu *gpu, const Batch *batch) {
    for (int i = 0; i < batch->run_count; i++) {
        Run run = batch->runs[i];
        run.causal = false, run.output_count = 0;
        run.ahead_count = run.memory_count - run.position - run.row_count;
        gpu->memory_runs[i] = run;
    }
    return (Batch){gpu->memory_runs, batch->run_count, batch->row_count};
}

void gpu_write_record(Gpu *gpu, const Batch *batch) {
    const GpuPass *pass = gpu_pass(gpu, batch);
    const GpuPass *memory_pass = &gpu->memory_passes[pass - gpu->passes];
    gpu->next_load = (GpuLoad){0};
    buffer_truncate(&gpu->next_record, 0);
    buffer_extend(&gpu->next_record, (memory_pass->groups ? 2 : 1) * sizeof(GpuStep));
    write_step(gpu, pass, batch, 0);
    if (!memory_pass->groups) return;
    buffer_extend(&gpu->next_record, -gpu->next_record.size % sizeof(GpuAddress)); // for its tables
    Batch of_memory = memory_batch(gpu, batch);
    write_step(gpu, memory_pass, &of_memory, sizeof(GpuStep));
}
