// Runs a parsed template.
#pragma once

#include "engine/text/jinja/parser.h"

typedef struct Loop Loop;

// The output, as a string that lives as long as the run's arena, the tree and the variables.
Value jinja_render(Jinja *jinja, const Node *statements, Dict variables);
// loop.index and the like.
Value jinja_loop_attribute(Jinja *jinja, Loop *loop, Text name);
