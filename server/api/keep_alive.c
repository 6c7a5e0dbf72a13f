#include "server/api/keep_alive.h"

#include <math.h>
#include <stdlib.h>

#include "base/common.h"

#define FOREVER_SECONDS 1e9

// Seconds, or numbers with units as in "1h30m". NAN for anything else.
static double duration_parse(Text text) {
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}};
    bool is_negative = text_starts_with(text, TEXT("-"));
    const char *start = text.data + is_negative, *end = text.data + text.size;
    double seconds = start < end ? 0 : NAN;
    for (const char *at = start; at < end;) {
        char *rest;
        double number = strtod(at, &rest);
        if (rest == at || rest != at + strspn(at, "0123456789.")) return NAN;
        if (at == start && rest == end) return is_negative ? -number : number;
        size_t i = 0;
        while (i < COUNT_OF(units) && !text_starts_with(text_of(rest), text_of(units[i].name))) i++;
        if (i == COUNT_OF(units)) return NAN;
        seconds += number * units[i].seconds;
        at = rest + strlen(units[i].name);
    }
    return is_negative ? -seconds : seconds;
}

double keep_alive_read(const Fields *fields) {
    enum { MAX_SIZE = 64 };
    const Json *value = json_get(fields->object, "keep_alive");
    if (!value) return NAN;
    Text text = json_text(value);
    double seconds = json_is(value, JSON_NUMBER) ? value->number
                     : text.size <= MAX_SIZE     ? duration_parse(text)
                                                 : NAN;
    if (isnan(seconds))
        fields_refuse(fields, "keep_alive", "invalid_value",
                      "must be seconds, or a time such as \"10m\"");
    return seconds < 0 || seconds > FOREVER_SECONDS ? INFINITY : seconds;
}
