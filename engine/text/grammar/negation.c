// Says `not`, `if` and dependencies with anyOf, allOf and plain keywords.
//
// A value fails a schema if it fails any one keyword, so a negation is an anyOf with a branch for
// each way to fail. Leaving a way out loses valid values, but lets no invalid one in.
#include "base/common.h"
#include "engine/text/grammar/subschemas.h"

// Each doubles the rules of its object.
enum { MAX_FORGIVING_DEPENDENCIES = 8 };

enum { A_NUMBER = TYPE_NUMBER | TYPE_INTEGER };

static const Json always = {JSON_BOOL, .boolean = true}, never = {JSON_BOOL, .boolean = false};

// ---- Making schemas ----

static const Json *keep(Compiler *compiler, Json json) {
    Json *copy = ARENA_NEW(&compiler->arena, Json, 1);
    compiler->scratch.failed |= !copy;
    if (copy) *copy = json;
    return copy ? copy : &never;
}

static void add_item(Buffer *items, const Json *item) {
    buffer_append(items, item, sizeof *item);
}

// Frees `items`.
static const Json *keep_array(Compiler *compiler, Buffer *items) {
    size_t count = BUFFER_COUNT(items, Json);
    Json *copies = ARENA_NEW(&compiler->arena, Json, count + 1);
    compiler->scratch.failed |= !copies || items->failed;
    if (copies && count) memcpy(copies, items->data, items->size);
    buffer_free(items);
    return keep(compiler, (Json){JSON_ARRAY, .count = copies ? count : 0, .items = copies});
}

static const Json *with_keyword(Compiler *compiler, unsigned types, Keyword keyword,
                                const Json *value) {
    Subschema *parts;
    const Json *schema = compiler_derive(compiler, types, &parts);
    parts->at[keyword] = value;
    parts->constrains = types != ALL_TYPES || keyword >= KEY_TYPE;
    return schema;
}

static const Json *of_list(Compiler *compiler, Keyword keyword, Buffer *schemas) {
    return with_keyword(compiler, ALL_TYPES, keyword, keep_array(compiler, schemas));
}

static const Json *of_pair(Compiler *compiler, Keyword keyword, const Json *first,
                           const Json *second) {
    Buffer schemas = {0};
    add_item(&schemas, first);
    add_item(&schemas, second);
    return of_list(compiler, keyword, &schemas);
}

static const Json *with_property(Compiler *compiler, unsigned types, Text key, const Json *schema) {
    Json member = *schema;
    member.key = key;
    Json properties = {JSON_OBJECT, .count = 1, .items = keep(compiler, member)};
    return with_keyword(compiler, types, KEY_PROPERTIES, keep(compiler, properties));
}

const Json *schema_requiring(Compiler *compiler, Text key) {
    Json keys = {JSON_ARRAY, .count = 1, .items = keep(compiler, (Json){JSON_STRING, .text = key})};
    return with_keyword(compiler, TYPE_OBJECT, KEY_REQUIRED, keep(compiler, keys));
}

const Json *schema_forbidding(Compiler *compiler, Text key) {
    return with_property(compiler, TYPE_OBJECT, key, &never);
}

const Json *schema_any_of(Compiler *compiler, Buffer *schemas) {
    return of_list(compiler, KEY_ANY_OF, schemas);
}

const Json *schema_not(Compiler *compiler, const Json *schema) {
    const Json *known = compiler_recall(compiler, schema, '!');
    if (known) return known;
    known = with_keyword(compiler, ALL_TYPES, KEY_NOT, schema);
    compiler_remember(compiler, schema, '!', known);
    return known;
}

// ---- The ways to fail ----

typedef struct {
    Compiler *compiler;
    const Json *const *at;
    Buffer ways;     // Json
    bool is_partial; // some are left out
} Negation;

static void add_way(Negation *negation, unsigned types, Keyword keyword, const Json *value) {
    add_item(&negation->ways, with_keyword(negation->compiler, types, keyword, value));
}

static void negate_counts(Negation *negation, unsigned types, Keyword min_keyword) {
    const Json *min = negation->at[min_keyword], *max = negation->at[min_keyword + 1];
    if (min && min->number > 0)
        add_way(negation, types, min_keyword + 1,
                keep(negation->compiler, (Json){JSON_NUMBER, .number = min->number - 1}));
    if (max)
        add_way(negation, types, min_keyword,
                keep(negation->compiler, (Json){JSON_NUMBER, .number = max->number + 1}));
}

static void negate_scalars(Negation *negation) {
    static const struct {
        Keyword keyword, opposite;
        unsigned types;
    } pairs[] = {
        {KEY_PATTERN, KEY_NOT_PATTERN, TYPE_STRING},
        {KEY_MULTIPLE_OF, KEY_NOT_MULTIPLE_OF, A_NUMBER},
        {KEY_MINIMUM, KEY_EXCLUSIVE_MAXIMUM, A_NUMBER},
        {KEY_MAXIMUM, KEY_EXCLUSIVE_MINIMUM, A_NUMBER},
        {KEY_EXCLUSIVE_MINIMUM, KEY_MAXIMUM, A_NUMBER},
        {KEY_EXCLUSIVE_MAXIMUM, KEY_MINIMUM, A_NUMBER},
    };
    const Json *const *at = negation->at;
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (at[pairs[i].keyword])
            add_way(negation, pairs[i].types, pairs[i].opposite, at[pairs[i].keyword]);
    for (Keyword keyword = KEY_ENUM; keyword <= KEY_CONST; keyword++) {
        if (!at[keyword]) continue;
        unsigned lost = (schema_lists_type(at[keyword], TYPE_ARRAY) ? TYPE_ARRAY : 0) |
                        (schema_lists_type(at[keyword], TYPE_OBJECT) ? TYPE_OBJECT : 0);
        negation->is_partial |= lost != 0;
        add_way(negation, ALL_TYPES & ~lost, KEY_NOT_ENUM, at[keyword]);
    }
    negate_counts(negation, TYPE_STRING, KEY_MIN_LENGTH);
    const char *outline = format_outline(json_text(at[KEY_FORMAT]));
    if (outline)
        add_way(negation, TYPE_STRING, KEY_NOT_PATTERN,
                keep(negation->compiler, (Json){JSON_STRING, .text = text_of(outline)}));
    negation->is_partial |= at[KEY_FORMAT] != NULL;
}

static void negate_array(Negation *negation) {
    Compiler *compiler = negation->compiler;
    const Json *const *at = negation->at;
    negate_counts(negation, TYPE_ARRAY, KEY_MIN_ITEMS);
    if (at[KEY_ITEMS] && !at[KEY_PREFIX_ITEMS])
        add_way(negation, TYPE_ARRAY, KEY_CONTAINS, schema_not(compiler, at[KEY_ITEMS]));
    bool has_counts = at[KEY_MIN_CONTAINS] || at[KEY_MAX_CONTAINS];
    if (at[KEY_CONTAINS] && !has_counts)
        add_way(negation, TYPE_ARRAY, KEY_ITEMS, schema_not(compiler, at[KEY_CONTAINS]));
    negation->is_partial |= has_counts || at[KEY_PREFIX_ITEMS] || json_true(at[KEY_UNIQUE_ITEMS]);
}

static void negate_object(Negation *negation) {
    Compiler *compiler = negation->compiler;
    const Json *const *at = negation->at, *required = at[KEY_REQUIRED],
                      *properties = at[KEY_PROPERTIES];
    negate_counts(negation, TYPE_OBJECT, KEY_MIN_PROPERTIES);
    for (size_t i = 0; required && i < required->count && !compiler->failed; i++)
        add_item(&negation->ways, schema_forbidding(compiler, required->items[i].text));
    for (size_t i = 0; properties && i < properties->count && !compiler->failed; i++) {
        const Json *property = &properties->items[i];
        const Json *wrong =
            with_property(compiler, TYPE_OBJECT, property->key, schema_not(compiler, property));
        add_item(&negation->ways,
                 of_pair(compiler, KEY_ALL_OF, wrong, schema_requiring(compiler, property->key)));
    }
    negation->is_partial |=
        at[KEY_PATTERN_PROPERTIES] || at[KEY_ADDITIONAL_PROPERTIES] || at[KEY_PROPERTY_NAMES];
}

static void negate_parts(Negation *negation, const Json *implied) {
    Compiler *compiler = negation->compiler;
    const Json *const *at = negation->at, *all = at[KEY_ALL_OF];
    const Json *target = at[KEY_REF] ? compiler_follow(compiler, at[KEY_REF]->text) : NULL;
    if (target) add_item(&negation->ways, schema_not(compiler, target));
    if (implied) add_item(&negation->ways, schema_not(compiler, implied));
    if (at[KEY_NOT]) add_item(&negation->ways, at[KEY_NOT]);
    for (size_t i = 0; all && i < all->count && !compiler->failed; i++)
        add_item(&negation->ways, schema_not(compiler, &all->items[i]));
    for (Keyword keyword = KEY_ANY_OF; keyword <= KEY_ONE_OF; keyword++) {
        if (!at[keyword]) continue;
        Buffer nones = {0};
        for (size_t i = 0; i < at[keyword]->count && !compiler->failed; i++)
            add_item(&nones, schema_not(compiler, &at[keyword]->items[i]));
        add_item(&negation->ways, of_list(compiler, KEY_ALL_OF, &nones));
    }
    negation->is_partial |= at[KEY_ONE_OF] || (at[KEY_REF] && !target);
}

const Json *schema_negation(Compiler *compiler, const Json *json) {
    const Json *known = compiler_recall(compiler, json, 'n');
    const Subschema *schema = known ? NULL : compiler_read(compiler, json);
    if (!schema) return known;
    Negation negation = {compiler, schema->at};
    if (schema->types != ALL_TYPES) add_way(&negation, ALL_TYPES & ~schema->types, KEY_TYPE, NULL);
    negate_scalars(&negation);
    negate_array(&negation);
    negate_object(&negation);
    negate_parts(&negation, schema->implied);
    // One way needs no choice, and so shows at once whether it can hold.
    bool is_single = BUFFER_COUNT(&negation.ways, Json) == 1;
    known = of_list(compiler, is_single ? KEY_ALL_OF : KEY_ANY_OF, &negation.ways);
    if (negation.is_partial && compiler->mode == SCHEMA_FORGIVING) known = &always;
    if (negation.is_partial && compiler->narrowed == KEY_COUNT) compiler->narrowed = KEY_NOT;
    compiler_remember(compiler, json, 'n', known);
    return known;
}

// ---- Conditions ----

// Either the key is absent, or what depends on it holds: a schema, or a list of required keys.
static const Json *dependency(Compiler *compiler, const Json *entry) {
    const Json *holds =
        entry->kind == JSON_ARRAY ? with_keyword(compiler, ALL_TYPES, KEY_REQUIRED, entry) : entry;
    return of_pair(compiler, KEY_ANY_OF, with_property(compiler, ALL_TYPES, entry->key, &never),
                   holds);
}

const Json *schema_implied(Compiler *compiler, const Subschema *schema) {
    const Json *const *at = schema->at;
    Buffer all = {0};
    if (at[KEY_IF] && (at[KEY_THEN] || at[KEY_ELSE])) {
        const Json *yes = of_pair(compiler, KEY_ALL_OF, at[KEY_IF], at[KEY_THEN] ?: &always);
        const Json *no = of_pair(compiler, KEY_ALL_OF, schema_not(compiler, at[KEY_IF]),
                                 at[KEY_ELSE] ?: &always);
        add_item(&all, of_pair(compiler, KEY_ANY_OF, yes, no));
        compiler->narrowed = compiler->branching = KEY_IF;
    }
    for (Keyword keyword = KEY_DEPENDENCIES; keyword <= KEY_DEPENDENT_SCHEMAS; keyword++) {
        size_t count = at[keyword] ? at[keyword]->count : 0;
        if (count) compiler->branching = keyword;
        if (compiler->mode == SCHEMA_FORGIVING) count = MIN(count, MAX_FORGIVING_DEPENDENCIES);
        for (size_t i = 0; i < count && !compiler->failed; i++)
            add_item(&all, dependency(compiler, &at[keyword]->items[i]));
    }
    return all.size || all.failed ? of_list(compiler, KEY_ALL_OF, &all) : NULL;
}
