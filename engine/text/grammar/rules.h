// The parts of schema.c that write the rules for one type. For this folder only.
//
// Each defines the rule `id`-TYPE, and others whose names start with `id`.
#pragma once

#include "engine/text/grammar/subschemas.h"

#define WRITE(compiler, ...) compiler_printf(compiler, &(compiler)->gbnf, __VA_ARGS__)

// ---- schema.c ----

// The number of the rule for a set, which is written later.
uint32_t rule_for(Compiler *compiler, Together *together);
// GBNF for a count of repetitions. The caller makes sure that the range is not empty.
void write_counts(Compiler *compiler, Range counts);

// ---- scalar_rules.c ----

void write_string(Compiler *compiler, const Together *together, uint32_t id);
void write_number(Compiler *compiler, const Together *together, uint32_t id);
// Defines `id` itself, as those of the listed values that satisfy the other keywords.
void write_values(Compiler *compiler, const Together *together, const Json *values, uint32_t id);
// Defines the rule `id`-`suffix` as the texts of `term`, or as shorter ones if need be. False if
// that still takes too many rules.
bool write_shortened(Compiler *compiler, uint32_t id, const char *suffix, Term term, Range length,
                     bool quoted);
// The strings that a set allows, without quotes.
Term strings_of(Compiler *compiler, const Together *together);

// ---- array_rules.c ----

void write_array(Compiler *compiler, const Together *together, uint32_t id);
// The GBNF that follows a bracket or a comma if items, or keys, must differ.
const char *unique_mark(const Compiler *compiler, bool is_unique);
// At most how many values satisfy a set, or UNBOUNDED.
uint32_t count_values(Compiler *compiler, const Together *together);

// ---- object_rules.c ----

void write_object(Compiler *compiler, const Together *together, uint32_t id);
