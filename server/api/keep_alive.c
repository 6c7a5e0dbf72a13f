#include "server/api/keep_alive.h"

#include <math.h>

#include "config/values.h"

#define FOREVER_SECONDS 1e9

double keep_alive_read(const Fields *fields) {
    enum { MAX_SIZE = 64 };
    const Json *value = json_get(fields->object, "keep_alive");
    if (!value) return NAN;
    Text text = json_text(value);
    double seconds = json_is(value, JSON_NUMBER) ? value->number
                     : text.size <= MAX_SIZE     ? value_read_duration(text)
                                                 : NAN;
    if (isnan(seconds))
        fields_refuse(fields, "keep_alive", "invalid_value",
                      "must be seconds, or a time such as \"10m\"");
    return seconds < 0 || seconds > FOREVER_SECONDS ? INFINITY : seconds;
}
