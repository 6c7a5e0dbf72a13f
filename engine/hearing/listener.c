#include "engine/hearing/listener.h"

// ---- The encoder's rows ----

// The first stage has a row for each frame, and the others one for each position.
static bool takes_frames(const Op *first) {
    return first->kind == OP_RECEIVE && first->hand_over.stash == STASH_INPUT;
}

static int sound_row_count(const Pieces *pieces, const Op *first) {
    (void)pieces;
    return takes_frames(first) ? SPEECH_FRAMES : SPEECH_POSITIONS;
}

static Run sound_run(const Pieces *pieces, const Op *first, int first_row, int row_count) {
    const Listener *listener = pieces->owner;
    const Sequence *sequence = &listener->heard->sequence;
    Run run = {listener->positions,
               SPEECH_POSITIONS,
               takes_frames(first) ? 0 : first_row,
               row_count,
               .adapter = sequence->adapter,
               .memory_count = SPEECH_POSITIONS};
    run.pages[pieces->program->group_count - 1] = sequence->memory.table;
    return run;
}

// A frame and its two neighbours. Those outside the window are zeroes.
static void take_neighbours(const float *frames, size_t width, int frame, float *values) {
    for (int at = frame - 1; at <= frame + 1; at++, values += width) {
        if (at < 0 || at == SPEECH_FRAMES) {
            memset(values, 0, width * sizeof(float));
        } else {
            memcpy(values, frames + at * width, width * sizeof(float));
        }
    }
}

static bool sound_receive(const Pieces *pieces, const Op *op, int row, float *values) {
    const Listener *listener = pieces->owner;
    size_t width = (size_t)pieces->program->activations[op->output].width / 3;
    if (op->hand_over.stash == STASH_INPUT) {
        take_neighbours(listener->heard->request.sound.spectrogram, width, row, values);
    } else if (op->hand_over.stash == STASH_FRAMES) {
        take_neighbours(pieces->stashes[STASH_FRAMES], width, 2 * row, values);
    } else {
        return false;
    }
    return true;
}

// ---- Encoding ----

void listener_init(Listener *listener, const Model *model, const Capacity *capacity) {
    static const PiecesKind SOUND = {sound_row_count, sound_run, sound_receive};
    *listener =
        (Listener){{&SOUND, listener, .program = &model->main->program, .capacity = capacity}};
    for (int i = 0; i < SPEECH_POSITIONS; i++) listener->positions[i] = i;
}

void listener_rest(Listener *listener) {
    pieces_drop(&listener->pieces);
}

// One that starts later stands later, so one that is being filled is the first that awaits.
Generation *listener_next(const SequenceList *sequences) {
    FOR_RUNNING (sequence, sequences) {
        if (memory_is_awaited(&sequence->memory)) return (Generation *)sequence;
    }
    return NULL;
}

bool listener_encode(Listener *listener, Generation *generation, PagePool *pool, double seconds,
                     Error *error) {
    Sequence *sequence = &generation->sequence;
    Memory *memory = &sequence->memory;
    memory_resume(memory, pool, &sequence->names[0]); // a twin may have been encoded meanwhile
    if (!memory_is_awaited(memory)) return true;
    listener->heard = generation;
    generation->progress.start_seconds = generation->progress.start_seconds ?: clock_seconds();
    if ((memory->state == MEMORY_EMPTY && !pieces_start(&listener->pieces, error)) ||
        !pieces_work(&listener->pieces, seconds, error)) {
        generation_fail(generation, error);
        return error->kind != ERROR_DEVICE;
    }
    memory->state = MEMORY_FILLING;
    if (listener->pieces.is_under_way) return true;
    memory_commit(memory, pool, &sequence->names[0], sequence->is_private);
    listener->encoded_count++;
    return true;
}

// ---- Forgetting ----

void listener_claim(Listener *listener, Generation *generation) {
    if (generation->request.sound.spectrogram)
        LIST_INSERT_HEAD(&listener->claims, generation, claim);
}

static bool sound_is_claimed(const Listener *listener, const PageName *name) {
    const Generation *generation;
    LIST_FOREACH(generation, &listener->claims, claim) {
        if (!name_compare(name, &generation->sequence.names[0])) return true;
    }
    return false;
}

// One that is claimed again stays in the cache, and is listed again when that is released.
static void listener_drop_oldest(Listener *listener, Cache *cache) {
    const PageName *name = &listener->kept[--listener->kept_count];
    if (!sound_is_claimed(listener, name))
        pages_forget(&cache->pool, name, FIRST_MEMORY_GROUP, cache->memory_page_count);
}

void listener_release(Listener *listener, Generation *generation, Cache *cache) {
    const Sequence *sequence = &generation->sequence;
    if (!generation->request.sound.spectrogram || !generation->has_started) return;
    LIST_REMOVE(generation, claim);
    for (int page = 0; page < sequence->token_count / PAGE_TOKENS; page++)
        pages_forget(&cache->pool, &sequence->names[1 + page], 0, cache->group_count);
    PageName *kept = listener->kept;
    for (int i = 0; i < listener->kept_count; i++) {
        if (!name_compare(&kept[i], &sequence->names[0])) return;
    }
    if (listener->kept_count == LISTENER_KEPT_SOUNDS) listener_drop_oldest(listener, cache);
    memmove(kept + 1, kept, listener->kept_count++ * sizeof *kept);
    kept[0] = sequence->names[0];
}

// It frees a memory for each that waits, and one more for the tokens that all of them draw.
void listener_make_room(Listener *listener, Cache *cache, int waiting_count) {
    while (listener->kept_count && !LIST_EMPTY(&listener->claims) &&
           pages_free_count(&cache->pool) / cache->memory_page_count <= waiting_count)
        listener_drop_oldest(listener, cache);
}
