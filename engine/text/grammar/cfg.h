// A context-free grammar over characters, on its way from a custom tool to GBNF. For this folder
// only.
//
// A rule's body is a term of sets, sequences, choices, repetitions and rules. A fault stops the
// work: its first error stays, and the later steps do nothing. One thread at a time.
#pragma once

#include "engine/text/grammar/terms.h"

typedef struct {
    Languages languages; // also counts the work
    Buffer bodies;       // a Term for each rule
    Term start;
    Buffer visits; // see left_recursion.c
    int depth;     // of the recursion into terms
    bool failed;
    Error *error;
} Cfg;

#define CFG_FAIL(cfg, ...)                                                                         \
    ((void)((cfg)->failed || error_set((cfg)->error, __VA_ARGS__)), (void)((cfg)->failed = true))

void cfg_free(Cfg *cfg);
// Counts work. False once there is a fault, or a limit has just been passed.
bool cfg_spend(Cfg *cfg, size_t work);
// The same for a step of a recursion. If it is true, the caller lowers `depth` again at its end.
bool cfg_descend(Cfg *cfg);
// Item `index` of `items`, which grows by zeros to hold it. NULL if memory runs out.
void *cfg_item(Cfg *cfg, Buffer *items, size_t index, size_t item_bytes);
#define CFG_ITEM(cfg, items, Type, index) ((Type *)cfg_item(cfg, items, index, sizeof(Type)))

// A new rule, which matches nothing until it is given a body.
Term cfg_add_rule(Cfg *cfg);
Term cfg_body(const Cfg *cfg, Term rule);
void cfg_set_body(Cfg *cfg, Term rule, Term body);
// The rules are numbered in the order in which they were added.
Term cfg_rule(Cfg *cfg, uint32_t number);

// A rule's body, or the `first` of a sequence, a choice or a repetition.
Term cfg_first_part(const Cfg *cfg, Term term);
bool cfg_may_start_with_second(const Cfg *cfg, Parts parts);

// Any one of `terms`, which this overwrites.
Term cfg_choice_of(Cfg *cfg, Term *terms, size_t count);
// See language_parse_rust.
Term cfg_read_regex(Cfg *cfg, Text pattern, bool is_terminal);
// Appends whole lines that define `rule` as the start.
void cfg_write(Cfg *cfg, const char *rule, Buffer *gbnf);

// ---- lark.c ----

// Adds the grammar's rules, and gives the term for a whole text.
Term cfg_read_lark(Cfg *cfg, Text source);

// ---- left_recursion.c ----

// Keeps the language. Afterwards no rule matches the empty text, or reaches itself before a
// character. The rest of this header needs that.
void cfg_remove_left_recursion(Cfg *cfg);
// The texts of `term` but the empty one.
Term cfg_not_empty(Cfg *cfg, Term term);

// ---- terminator.c ----

// Keeps the texts that, with `terminator` after them, hold it only at their end.
void cfg_avoid_terminator(Cfg *cfg, Text terminator);
