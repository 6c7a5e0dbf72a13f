#include "engine/kv/root.h"

#include <assert.h>
#include <stdlib.h>

#include "base/arena.h"

// The hash of a labelled value. Every label below is part of the keys of stored pages.
typedef PageName Fact;

static Fact fact_of(const char *label, Text value) {
    return name_of_parts('F', (Text[]){text_of(label), value}, 2);
}

// Sorts the facts, so that their order does not count.
static Fact fact_of_set(const char *label, Fact *facts, size_t count) {
    qsort(facts, count, sizeof *facts, name_compare);
    return fact_of(label, BYTES_OF(facts, count));
}

// Those of one thing. An op has the most: its fields, two flags, a width, a device, and what its
// output held.
typedef struct {
    size_t count;
    Fact items[OP_MOST_FIELDS + 5];
} Facts;

static void facts_add(Facts *facts, Fact fact) {
    assert(facts->count < COUNT_OF(facts->items));
    facts->items[facts->count++] = fact;
}

// Zeroes are left out, so that a new field changes nothing until it is used.
static void facts_add_number(Facts *facts, const char *label, int64_t number) {
    if (number) facts_add(facts, fact_of(label, BYTES_OF(&number, 1)));
}

static Fact facts_join(Facts *facts, const char *label) {
    return fact_of_set(label, facts->items, facts->count);
}

// ---- Ops ----

// Goes through the ops in order, and knows which one wrote each thing last.
typedef struct {
    const RootSource *source;
    Fact *activations, *cache_layers, *recurrent_layers;
} Walk;

static Fact fact_of_weight(const RootSource *source, const char *label, int index) {
    const Weight *weight = &source->program->weights[index];
    Facts facts = {0};
    facts_add(&facts, fact_of("format", text_of(FORMATS[weight->format].name)));
    facts_add(&facts, fact_of("digest", BYTES_OF(&source->digests[index], 1)));
    facts_add_number(&facts, "is vector", weight->kind == WEIGHT_VECTOR);
    facts_add_number(&facts, "may round", weight->may_round);
    facts_add_number(&facts, "rows", weight->row_count);
    facts_add_number(&facts, "width", weight->width);
    return facts_join(&facts, label);
}

static Fact *walk_state(const Walk *walk, const Op *op, const OpField *field) {
    Fact *layers = field->role == FIELD_CACHE_LAYER ? walk->cache_layers : walk->recurrent_layers;
    return &layers[op_value(op, field)];
}

static void walk_add_field(const Walk *walk, const Op *op, const OpField *field, Facts *facts) {
    int value = op_value(op, field);
    if (field->role & FIELD_STATE) {
        Facts state = {0};
        facts_add_number(&state, "layer", value);
        facts_add(&state, *walk_state(walk, op, field));
        facts_add(facts, facts_join(&state, field->name));
    } else if (value && field->role & FIELD_ACTIVATION) {
        facts_add(facts, fact_of(field->name, BYTES_OF(&walk->activations[value], 1)));
    } else if (value && field->role == FIELD_WEIGHT) {
        facts_add(facts, fact_of_weight(walk->source, field->name, value));
    } else {
        facts_add_number(facts, field->name, value);
    }
}

static Fact walk_op(Walk *walk, int index) {
    const Op *op = &walk->source->program->ops[index];
    const OpInfo *kind = &walk->source->kinds[op->kind];
    Facts facts = {0};
    facts_add_number(&facts, "selected", op->selected);
    facts_add_number(&facts, "accumulate", op->accumulate);
    if (walk->source->op_devices)
        facts_add_number(&facts, "device", walk->source->op_devices[index]);
    if (kind->traits & OP_WRITES)
        facts_add_number(&facts, "width", walk->source->program->activations[op->output].width);
    if (op->accumulate || kind->traits & OP_IN_PLACE)
        facts_add(&facts, fact_of("output", BYTES_OF(&walk->activations[op->output], 1)));
    for (const OpField *field = kind->fields; field->name; field++)
        walk_add_field(walk, op, field, &facts);
    Fact fact = facts_join(&facts, kind->name);

    for (const OpField *field = kind->fields; field->name; field++) {
        if (kind->traits & OP_WRITES_STATE && field->role & FIELD_STATE)
            *walk_state(walk, op, field) = fact;
        if (field->role == FIELD_SPOILED && op_value(op, field))
            walk->activations[op_value(op, field)] = fact_of(field->name, BYTES_OF(&fact, 1));
    }
    if (kind->traits & OP_WRITES) walk->activations[op->output] = fact;
    return fact;
}

// ---- The layout of pages ----

static Fact fact_of_cache_layer(const CacheLayer *layer, int index) {
    Facts facts = {0};
    facts_add_number(&facts, "index", index);
    facts_add_number(&facts, "group", layer->group);
    facts_add_number(&facts, "heads", layer->head_count);
    facts_add_number(&facts, "KV heads", layer->kv_head_count);
    facts_add_number(&facts, "head size", layer->head_size);
    facts_add_number(&facts, "latent size", layer->latent_size);
    facts_add(&facts, fact_of("keys", text_of(CACHE_TYPE_NAMES[layer->key_type])));
    facts_add(&facts, fact_of("values", text_of(CACHE_TYPE_NAMES[layer->value_type])));
    return facts_join(&facts, "cache layer");
}

static Fact fact_of_group(const CacheGroup *group, int index) {
    Facts facts = {0};
    facts_add_number(&facts, "index", index);
    facts_add_number(&facts, "window", group->window);
    facts_add_number(&facts, "memory size", group->memory_size);
    return facts_join(&facts, "cache group");
}

static Fact fact_of_shape(const Program *program) {
    Facts facts = {0};
    facts_add_number(&facts, "recurrent layers", program->recurrence.layer_count);
    facts_add_number(&facts, "recurrent key heads", program->recurrence.key_head_count);
    facts_add_number(&facts, "recurrent value heads", program->recurrence.value_head_count);
    facts_add_number(&facts, "recurrent head size", program->recurrence.head_size);
    facts_add_number(&facts, "recurrent value size", program->recurrence.value_size);
    facts_add_number(&facts, "convolved width", program->recurrence.width);
    facts_add_number(&facts, "more page strips", program->more_page_strips);
    facts_add_number(&facts, "short context", program->short_context);
    return facts_join(&facts, "shape");
}

bool root_of_model(const RootSource *source, PageName *root, Error *error) {
    const Program *program = source->program;
    Arena arena = {0};
    Walk walk = {source, ARENA_NEW(&arena, Fact, program->activation_count),
                 ARENA_NEW(&arena, Fact, program->cache_layer_count),
                 ARENA_NEW(&arena, Fact, program->recurrence.layer_count)};
    int count = 2 + program->op_count + program->cache_layer_count + program->group_count;
    Fact *facts = ARENA_NEW(&arena, Fact, count), *next = facts;
    bool ok = walk.activations && walk.cache_layers && walk.recurrent_layers && facts;
    if (ok) {
        *next++ = fact_of("numerics", text_of(source->numerics));
        *next++ = fact_of_shape(program);
        for (int i = 0; i < program->op_count; i++) *next++ = walk_op(&walk, i);
        for (int i = 0; i < program->cache_layer_count; i++)
            *next++ = fact_of_cache_layer(&program->cache_layers[i], i);
        for (int i = 0; i < program->group_count; i++)
            *next++ = fact_of_group(&program->groups[i], i);
        *root = fact_of_set("model", facts, count);
    }
    arena_free(&arena);
    return ok || error_memory(error);
}
