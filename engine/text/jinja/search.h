// Loops that only ask whether any item passes a test:
//
//   {% for item in items %}{% if TEST %}{% set space.name = CONSTANT %}{% endif %}{% endfor %}
//
// where TEST names nothing but the item. What such a loop has found also answers it for any tail of
// the same items.
#pragma once

#include "engine/text/jinja/parser.h"

bool search_is_loop(Jinja *jinja, const Node *loop);
// Whether a test of this item will always give the same result.
bool search_may_remember(Value item);
bool search_covers(const JinjaSearch *search, const Node *loop, Value items);
