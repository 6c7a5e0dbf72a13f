// Turns the state that layers declare into the program's cache layers, their groups, and its
// recurrence.
#include "engine/model/builder/internal.h"

// `kv_states` has one for each cache layer.
typedef struct {
    KvState state;
    int layer; // of the model, which declared it
} Declared;

static Declared *declared_states(const Builder *b, int *count) {
    *count = (int)BUFFER_COUNT(&b->kv_states, Declared);
    return BUFFER_ITEMS(&b->kv_states, Declared);
}

int builder_kv_state_count(const Builder *b) {
    return (int)BUFFER_COUNT(&b->kv_states, Declared);
}

int declare_kv_state(Builder *b, KvState state) {
    int count;
    const Declared *all = declared_states(b, &count);
    // No later step reads an encoder's keys and values, so its layers take turns at one place.
    for (int i = 0; b->kind == PROGRAM_ENCODER && i < count; i++) {
        if (!memcmp(&all[i].state, &state, sizeof state)) return i;
    }
    // A tower's stage reads one layer's while it writes the next one's.
    if (b->kind == PROGRAM_TOWER && count == 2) return b->layer_index % 2;
    Declared declared = {state, b->layer_index};
    return BUILDER_APPEND(b, &b->kv_states, declared);
}

int share_kv_state(Builder *b, KvState state, int earlier_layer) {
    int count;
    const Declared *all = declared_states(b, &count);
    b->result->last_free_layer = MIN(b->result->last_free_layer, earlier_layer);
    for (int i = b->result->draft.first_cache_layer; i < count; i++) {
        state.kv_head_count = all[i].state.kv_head_count; // the layer has none of its own
        if (all[i].layer == earlier_layer && !memcmp(&all[i].state, &state, sizeof state)) return i;
    }
    BUILDER_FAIL(b, ERROR_INVALID,
                 "the model's layer %d has other heads than layer %d, whose keys it shares",
                 b->layer_index, earlier_layer);
    return 0;
}

int borrow_kv_state(const Builder *b, int model_layer) {
    int count, index = 0;
    const Declared *all = declared_states(b, &count);
    while (index < count - 1 && all[index].layer != model_layer) index++;
    return index;
}

int declare_recurrent_state(Builder *b, Recurrence shape) {
    Recurrence *recurrence = &b->result->program.recurrence;
    shape.layer_count = recurrence->layer_count + 1;
    *recurrence = shape;
    return shape.layer_count - 1;
}

// ---- Groups ----
//
// Layers of one kind, which have the same window and width, may share a page table. Pages have one
// size, so groups should be equally large. Say that 5 full layers are 512 wide, and 25 windowed
// ones 256. The smaller kind has 5 * 512 = 2,560 channels, so there is a group of 5 full layers,
// and there are three of up to 10 windowed ones.

typedef struct {
    int window, memory_size, width, layer_count;
    int first_group, group_count;
    int next_group; // the one that its next layer goes to, counted from first_group
} Kind;

typedef struct {
    Kind items[MAX_CACHE_GROUPS];
    int count;
} Kinds;

static int state_width(const KvState *state) {
    return state->kv_head_count * state->head_size + state->latent_size;
}

// Adds the kind if it is new. NULL if there are too many.
static Kind *kind_of(Kinds *kinds, const KvState *state) {
    Kind wanted = {state->window, state->memory_size, state_width(state)};
    for (Kind *kind = kinds->items; kind < kinds->items + kinds->count; kind++) {
        if (kind->window == wanted.window && kind->memory_size == wanted.memory_size &&
            kind->width == wanted.width)
            return kind;
    }
    if (kinds->count == MAX_CACHE_GROUPS) return NULL;
    kinds->items[kinds->count] = wanted;
    return &kinds->items[kinds->count++];
}

// For groups of at most so many channels. Returns how many there are.
static int count_groups(Kinds *kinds, int channel_count) {
    int count = 0;
    for (Kind *kind = kinds->items; kind < kinds->items + kinds->count; kind++) {
        kind->first_group = count;
        kind->group_count = DIVIDE_UP(kind->layer_count, MAX(1, channel_count / kind->width));
        count += kind->group_count;
    }
    return count;
}

// Returns how many groups there are. They are as large as the smallest kind, or larger if they
// would be too many.
static int size_groups(Kinds *kinds) {
    int smallest = INT32_MAX, narrowest = INT32_MAX, widest = 0;
    for (const Kind *kind = kinds->items; kind < kinds->items + kinds->count; kind++) {
        smallest = MIN(smallest, kind->layer_count * kind->width);
        narrowest = MIN(narrowest, kind->width), widest = MAX(widest, kind->width);
    }
    int channel_count = MAX(smallest, widest), count;
    while ((count = count_groups(kinds, channel_count)) > MAX_CACHE_GROUPS)
        channel_count += narrowest;
    return count;
}

static void add_cache_layer(Builder *b, const KvState *state, int group) {
    b->result->program.groups[group] =
        (CacheGroup){state->window, state->reach, state->memory_size};
    CacheLayer layer = {group, state->head_count, state->kv_head_count, (uint16_t)state->head_size,
                        .latent_size = state->latent_size};
    BUILDER_APPEND(b, &b->result->cache_layers, layer);
}

// A drafter's layer joins the emptiest group with its window, or else starts one. `widths` has the
// channels of each group so far.
static void add_drafters_layer(Builder *b, KvState state, int *widths) {
    Program *program = &b->result->program;
    int best = program->group_count;
    for (int i = 0; i < program->group_count; i++) {
        if (program->groups[i].window == state.window &&
            (best == program->group_count || widths[i] < widths[best]))
            best = i;
    }
    if (best == MAX_CACHE_GROUPS) {
        BUILDER_FAIL(b, ERROR_UNSUPPORTED, "the drafter's window leaves no room for its pages");
        return;
    }
    if (best < program->group_count) state.reach = program->groups[best].reach;
    program->group_count = MAX(program->group_count, best + 1);
    widths[best] += state_width(&state);
    add_cache_layer(b, &state, best);
}

void builder_lay_out_state(Builder *b) {
    int all_count, widths[MAX_CACHE_GROUPS] = {0};
    const Declared *all = declared_states(b, &all_count);
    int count = b->draft_node ? b->result->draft.first_cache_layer : all_count;
    Kinds kinds = {0};
    for (int i = 0; i < count; i++) {
        Kind *kind = kind_of(&kinds, &all[i].state);
        if (!kind) {
            BUILDER_FAIL(b, ERROR_UNSUPPORTED, "the model has more than %d shapes of attention",
                         MAX_CACHE_GROUPS);
            return;
        }
        kind->layer_count++;
    }
    Program *program = &b->result->program;
    program->group_count = size_groups(&kinds);
    // A kind's layers go to its groups in turn, so that any stretch of layers has about as much of
    // each.
    for (int i = 0; i < count; i++) {
        const KvState *state = &all[i].state;
        Kind *kind = kind_of(&kinds, state);
        int group = kind->first_group + kind->next_group++;
        if (kind->next_group == kind->group_count) kind->next_group = 0;
        widths[group] += kind->width;
        add_cache_layer(b, state, group);
    }
    for (int i = count; i < all_count; i++) add_drafters_layer(b, all[i].state, widths);
}
