#include "engine/pieces/pieces.h"

#include <math.h>

// With fewer rows, reading the weights would take most of a piece.
enum { LEAST_PIECE_ROWS = 32 };

static int stage_end(const Program *program, int first_op) {
    int end = first_op + 1;
    while (end < program->op_count &&
           !(program->ops[end - 1].kind == OP_SEND && program->ops[end].kind == OP_RECEIVE))
        end++;
    return end;
}

static size_t width_of(const Pieces *pieces, int activation) {
    return (size_t)pieces->program->activations[activation].width;
}

bool pieces_start(Pieces *pieces, Error *error) {
    const Program *program = pieces->program;
    for (int first = program->second_pass_op, end; first < program->op_count; first = end) {
        end = stage_end(program, first);
        size_t row_count = (size_t)pieces->kind->row_count(pieces, &program->ops[first]);
        for (const Op *op = &program->ops[end - 1]; op->kind == OP_SEND; op--) {
            int stash = op->hand_over.stash;
            if (stash >= STASH_FEATURES || pieces->stashes[stash]) continue;
            pieces->stashes[stash] =
                ARENA_NEW(&pieces->arena, float, row_count *width_of(pieces, op->input));
            if (pieces->stashes[stash]) continue;
            pieces_drop(pieces);
            return error_memory(error);
        }
    }
    pieces->first_op = program->second_pass_op;
    pieces->first_row = 0;
    pieces->is_resident = false;
    return pieces->is_under_way = true;
}

void pieces_drop(Pieces *pieces) {
    arena_free(&pieces->arena);
    memset(pieces->stashes, 0, sizeof pieces->stashes);
    pieces->is_under_way = false;
}

// ---- Hand-overs ----

static void pieces_fill_mailbox(const Pieces *pieces, const Op *op, int row_count) {
    Mailbox mailbox = pieces->device->functions->mailbox(pieces->device, op->output);
    size_t width = width_of(pieces, op->output);
    for (int row = pieces->first_row; row < pieces->first_row + row_count;
         row++, mailbox.rows += mailbox.stride) {
        if (!pieces->kind->receive(pieces, op, row, mailbox.rows))
            memcpy(mailbox.rows, pieces->stashes[op->hand_over.stash] + row * width,
                   width * sizeof(float));
    }
}

static void pieces_empty_mailbox(const Pieces *pieces, const Op *op, int row_count) {
    Mailbox mailbox = pieces->device->functions->mailbox(pieces->device, op->input);
    size_t width = width_of(pieces, op->input);
    int stash = op->hand_over.stash;
    bool is_result = stash >= STASH_FEATURES;
    size_t stride = is_result ? (size_t)pieces->feature_width : width;
    float *rows =
        is_result ? pieces->features + (stash - STASH_FEATURES) * width : pieces->stashes[stash];
    for (int row = 0; row < row_count; row++)
        memcpy(rows + (pieces->first_row + row) * stride, mailbox.rows + row * mailbox.stride,
               width * sizeof(float));
}

// ---- Pieces ----

static int pieces_most_rows(const Pieces *pieces, bool selected, double seconds) {
    double fitting = pieces->row_seconds ? fmin(seconds / pieces->row_seconds, INT16_MAX) : 0;
    int count = MAX(1, (int)fitting / LEAST_PIECE_ROWS) * LEAST_PIECE_ROWS;
    return MIN(count, capacity_row_count(pieces->capacity, selected));
}

static bool pieces_run(Pieces *pieces, int first_op, int end_op, int row_count, Error *error) {
    const Op *ops = pieces->program->ops;
    Run run = pieces->kind->run(pieces, &ops[first_op], pieces->first_row, row_count);
    Batch batch = {&run, 1, row_count, run.output_count, pieces->samples, first_op, end_op, true};
    for (const Op *op = ops + first_op; op->kind == OP_RECEIVE; op++)
        pieces_fill_mailbox(pieces, op, row_count);
    if (!device_run(pieces->device, &batch, NULL, error)) return false;
    for (const Op *op = ops + end_op - 1; op->kind == OP_SEND; op--)
        pieces_empty_mailbox(pieces, op, row_count);
    return true;
}

// Whether the stage that starts with this op shows how long a layer takes.
static bool stage_is_usual(const Program *program, const Op *first) {
    if (!program->cache_layer_count) return !first->selected;
    return first[1].kind == OP_RECEIVE && first[1].hand_over.stash == STASH_QUERIES;
}

// Where this stage and the next take all rows at once, the state and the queries stay on the
// device. If steps use that too, both stages have to fit the time that is left.
static bool pieces_compute(Pieces *pieces, double seconds, double left_seconds, Error *error) {
    enum { CARRIED_COUNT = 2 };
    const Program *program = pieces->program;
    const Op *first = &program->ops[pieces->first_op];
    int end_op = stage_end(program, pieces->first_op);
    int total = pieces->kind->row_count(pieces, first);
    int most = pieces_most_rows(pieces, first->selected, seconds);
    int row_count = pieces->is_resident ? total : MIN(most, total - pieces->first_row);
    const Op *last = &program->ops[end_op - 1];
    bool stays = row_count == total && most >= total && last->kind == OP_SEND &&
                 last->hand_over.stash == STASH_QUERIES &&
                 (!program->second_pass_op || 2 * total * pieces->row_seconds <= left_seconds);
    double start_seconds = clock_seconds();
    if (!pieces_run(pieces, pieces->first_op + CARRIED_COUNT * pieces->is_resident,
                    end_op - CARRIED_COUNT * stays, row_count, error))
        return false;
    if (stage_is_usual(program, first) && row_count >= MIN(most, total)) // and no short rest
        pieces->row_seconds = (clock_seconds() - start_seconds) / row_count;
    pieces->is_resident = stays;
    pieces->first_row += row_count;
    if (pieces->first_row == total) pieces->first_op = end_op, pieces->first_row = 0;
    pieces->is_under_way = pieces->first_op < program->op_count;
    return true;
}

bool pieces_work(Pieces *pieces, double seconds, Error *error) {
    double start_seconds = clock_seconds(), piece_seconds = 0, spent_seconds = 0;
    while (pieces->is_under_way && (spent_seconds + piece_seconds <= seconds ||
                                    (pieces->is_resident && pieces->program->second_pass_op))) {
        if (!pieces_compute(pieces, seconds, seconds - spent_seconds, error)) return false;
        piece_seconds = clock_seconds() - start_seconds - spent_seconds;
        spent_seconds += piece_seconds;
    }
    return true;
}
