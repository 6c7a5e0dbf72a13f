// Values as text, spelled as Python spells them. Each result is a string that keeps its origins.
#pragma once

#include "engine/text/jinja/value.h"

typedef struct {
    bool ascii_only, sort_keys;
    Value indent; // a string, or none for one line
    Value item_separator, key_separator;
} JsonStyle;

// str(value)
Value jinja_to_string(Jinja *jinja, Value value);
// json.dumps(value)
Value jinja_to_json(Jinja *jinja, Value value, const JsonStyle *style);
// format % values
Value jinja_format_percent(Jinja *jinja, Value format, Value values);
// format.format(*positional, **keywords)
Value jinja_format_braces(Jinja *jinja, Value format, Value positional, const Dict *keywords);
