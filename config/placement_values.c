#include "config/placement_values.h"

#include <limits.h>
#include <stdlib.h>

#include "base/common.h"
#include "config/values.h"

bool placement_read_layers(const char *text, PlacementOptions *asked, Error *error) {
    if (value_is_among("auto|all", text)) return true;
    char *end;
    long count = strtol(text, &end, 10);
    if (*end) return error_set(error, ERROR_INVALID, "expected a whole number, auto or all");
    asked->limits_layers = count >= 0;
    asked->card_layer_count = (int)MAX(0, MIN(count, INT_MAX));
    return true;
}

bool placement_read_split(const char *text, PlacementOptions *asked, Error *error) {
    for (size_t count = 0; *text; count++) {
        char *end;
        double part = strtod(text, &end);
        size_t blank_count = strspn(end, " "), sign_count = strspn(end + blank_count, ",/");
        if (end == text || !(part >= 0 && part < 0x1p60) || (end[blank_count] && !sign_count))
            return error_set(error, ERROR_INVALID, "expected a part for each card, as in 3,1");
        if (count < COUNT_OF(asked->split)) asked->split[count] = part;
        text = end + blank_count + sign_count;
    }
    return true;
}

bool placement_read_limits(const char *text, PlacementOptions *asked, Error *error) {
    if (text_ends_with(text_of(text), TEXT("%"))) {
        char *end;
        asked->card_share = strtod(text, &end) / 100;
        return (!strcmp(end, "%") && asked->card_share > 0 && asked->card_share <= 1) ||
               error_set(error, ERROR_INVALID, "expected one share for all cards, up to 100%%");
    }
    for (Text rest = text_of(text); rest.size;) {
        if (asked->card_limit_count == COUNT_OF(asked->card_limits_bytes))
            return error_set(error, ERROR_INVALID, "expected at most %d sizes",
                             asked->card_limit_count);
        size_t size_bytes;
        if (!value_read_size(text_trim(text_take_until(&rest, ',')), &size_bytes, error))
            return false;
        asked->card_limits_bytes[asked->card_limit_count++] = size_bytes;
    }
    return true;
}
