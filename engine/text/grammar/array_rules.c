// The rules for arrays.
#include <math.h>

#include "base/common.h"
#include "engine/text/grammar/rules.h"

// An item may count for any of those that `contains` asks for, so each doubles the ways to match.
enum { MAX_CONTAINED = 6 };

// ---- Sets ----

const char *unique_mark(const Compiler *compiler, bool is_unique) {
    return !is_unique ? "" : compiler->delimiter ? " %unique %delimited" : " %unique";
}

static double count_integers(const Together *together) {
    double low = -INFINITY, high = INFINITY;
    for (size_t i = 0; i < together->count; i++) {
        const Json *const *at = together->members[i].schema->at;
        if (at[KEY_MINIMUM]) low = fmax(low, ceil(at[KEY_MINIMUM]->number));
        if (at[KEY_MAXIMUM]) high = fmin(high, floor(at[KEY_MAXIMUM]->number));
        if (at[KEY_EXCLUSIVE_MINIMUM])
            low = fmax(low, floor(at[KEY_EXCLUSIVE_MINIMUM]->number) + 1);
        if (at[KEY_EXCLUSIVE_MAXIMUM])
            high = fmin(high, ceil(at[KEY_EXCLUSIVE_MAXIMUM]->number) - 1);
    }
    return fmax(high - low + 1, 0);
}

uint32_t count_values(Compiler *compiler, const Together *together) {
    Together rest = *together;
    const Json *branches = together_take_choice(&rest).branches,
               *values = together_values(together);
    unsigned types = together_types(together);
    double count = 0;
    if (values) {
        for (size_t i = 0; i < values->count && !compiler->failed; i++)
            count += together_lists(compiler, together, &values->items[i]);
    } else if (branches) {
        for (size_t i = 0; i < branches->count && count < UNBOUNDED && compiler_spend(compiler, 16);
             i++) {
            Together branch = rest;
            together_add(compiler, &branch, &branches->items[i]);
            count += count_values(compiler, &branch);
        }
    } else {
        count += (types & TYPE_NULL ? 1 : 0) + (types & TYPE_BOOL ? 2 : 0);
        count += types & TYPE_INTEGER ? count_integers(together) : 0;
        count += types & ~(TYPE_NULL | TYPE_BOOL | TYPE_INTEGER) ? UNBOUNDED : 0;
    }
    return (uint32_t)fmin(count, UNBOUNDED);
}

// The checker looks only one item ahead, so each place that must be filled needs a value to spare.
static bool has_enough_values(Compiler *compiler, const Together *together, uint32_t prefix_count,
                              uint32_t least) {
    for (uint32_t at = 1; at < MIN(least, MAX(prefix_count, 1) + 1); at++) {
        Together item;
        together_item(compiler, together, at, &item);
        if (count_values(compiler, &item) < (at < prefix_count ? at + 1 : least)) return false;
    }
    return true;
}

// ---- Items ----

// Rule `id`-iN matches the items from the Nth on, and the closing bracket.
static void write_items(Compiler *compiler, const Together *together, uint32_t id,
                        uint32_t prefix_count, Range counts) {
    for (uint32_t at = 0; at <= prefix_count && !compiler->failed; at++) {
        WRITE(compiler, "@%u-i%u ::= ", id, at);
        if (at >= counts.high) {
            WRITE(compiler, "[]\n");
            return;
        }
        Together item;
        together_item(compiler, together, at, &item);
        uint32_t rule = rule_for(compiler, &item);
        if (at < prefix_count) {
            WRITE(compiler, "@%u (@%u-next @%u-i%u%s)\n", rule, id, id, at + 1,
                  at + 1 >= counts.low ? " | @blank \"]\"" : "");
        } else {
            WRITE(compiler, "@%u (@%u-next @%u)", rule, id, rule);
            write_counts(compiler, (Range){MAX(counts.low, at + 1) - at - 1, counts.high - at - 1});
            WRITE(compiler, " @blank \"]\"\n");
        }
    }
}

// How many items must and may satisfy a subschema's `contains`.
static Range contained_counts(const Subschema *schema) {
    const Json *min = schema->at[KEY_MIN_CONTAINS], *max = schema->at[KEY_MAX_CONTAINS];
    if (!schema->at[KEY_CONTAINS]) return (Range){0, UNBOUNDED};
    return (Range){min ? (uint32_t)fmin(min->number, MAX_COUNT) : 1,
                   max ? (uint32_t)fmin(max->number, UNBOUNDED) : UNBOUNDED};
}

// Whether there is a `contains` that can be enforced. Sets `*least` to the items that they ask for.
static bool check_contains(Compiler *compiler, const Together *together, uint32_t prefix_count,
                           uint32_t *least) {
    size_t count = 0;
    bool has_most = false;
    *least = 0;
    for (size_t i = 0; i < together->count; i++) {
        Range counts = contained_counts(together->members[i].schema);
        count += counts.low || counts.high != UNBOUNDED;
        has_most |= counts.high != UNBOUNDED;
        *least += MIN(counts.low, MAX_CONTAINED + 1);
    }
    if (!count) return false;
    if (!prefix_count && *least <= MAX_CONTAINED && (count == 1 || !has_most)) return true;
    compiler_pass_over(
        compiler, KEY_CONTAINS,
        "beside 'prefixItems', for over six items, or with 'maxContains' beside another");
    *least = 0;
    return false;
}

// Defines `id`-i0 as the items that are asked for, anywhere among others.
static void write_contained(Compiler *compiler, const Together *together, uint32_t id,
                            Range counts) {
    Together others;
    together_item(compiler, together, 0, &others);
    WRITE(compiler, "@%u-i0 ::= %%any(@%u-next", id, id);
    for (size_t i = 0; i < together->count; i++) {
        const Json *contains = together->members[i].schema->at[KEY_CONTAINS];
        Range wanted = contained_counts(together->members[i].schema);
        Together item = others;
        together_add(compiler, &item, contains);
        bool has_most = wanted.high != UNBOUNDED;
        for (uint32_t at = 0; at < (has_most ? MIN(wanted.high, MAX_CONTAINED) : wanted.low); at++)
            WRITE(compiler, "; @%u%s", rule_for(compiler, &item), at < wanted.low ? "" : "?");
        if (wanted.low > wanted.high) WRITE(compiler, "; []");
        if (has_most) together_add(compiler, &others, schema_not(compiler, contains));
    }
    compiler->narrowed = KEY_CONTAINS;
    WRITE(compiler, "; @%u*)", rule_for(compiler, &others));
    write_counts(compiler, (Range){MAX(counts.low, 1), MAX(counts.high, 1)});
    WRITE(compiler, " @blank \"]\"%s\n", counts.high ? "" : " []");
}

void write_array(Compiler *compiler, const Together *together, uint32_t id) {
    Range counts = together_counts(together, KEY_MIN_ITEMS);
    uint32_t prefix_count = 0, contained;
    bool is_unique = false;
    for (size_t i = 0; i < together->count; i++) {
        const Json *const *at = together->members[i].schema->at;
        if (at[KEY_PREFIX_ITEMS]) prefix_count = MAX(prefix_count, at[KEY_PREFIX_ITEMS]->count);
        is_unique |= json_true(at[KEY_UNIQUE_ITEMS]) && counts.high > 1;
    }
    bool has_contains = check_contains(compiler, together, prefix_count, &contained);
    counts.low = MAX(counts.low, contained);
    if (is_unique && !has_enough_values(compiler, together, prefix_count, counts.low)) {
        if (prefix_count)
            compiler_pass_over(compiler, KEY_UNIQUE_ITEMS,
                               "where 'prefixItems' leaves too few values");
        if (!prefix_count) counts.high = 0;
        is_unique = false;
    }
    if (counts.low > counts.high) {
        WRITE(compiler, "@%u-array ::= []\n", id);
        return;
    }
    const char *mark = unique_mark(compiler, is_unique);
    WRITE(compiler, "@%u-array ::= \"[\"%s @blank (%s | @%u-i0)\n", id, mark,
          counts.low ? "[]" : "\"]\"", id);
    WRITE(compiler, "@%u-next ::= \",\"%s%s @blank\n", id, mark,
          is_unique && (prefix_count || has_contains) ? " %varied" : "");
    if (has_contains) {
        write_contained(compiler, together, id, counts);
    } else {
        write_items(compiler, together, id, prefix_count, counts);
    }
}
