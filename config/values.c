#include "config/values.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/common.h"
#include "base/text.h"
#include "config/draft_types.h"
#include "engine/load/overrides.h"

bool value_is_among(const char *choices, const char *word) {
    for (const char *at = choices; *at; at += *at == '|') {
        size_t size = strcspn(at, "|");
        if (text_equal_in_any_case((Text){at, size}, text_of(word))) return true;
        at += size;
    }
    return false;
}

static bool parse_switch(const char *text, bool *value, Error *error) {
    *value = value_is_among(VALUES_FOR_ON, text);
    return *value || value_is_among(VALUES_FOR_OFF, text) ||
           error_set(error, ERROR_INVALID, "expected true or false");
}

static bool parse_choice(const Setting *setting, const char *text, const char **value,
                         Error *error) {
    *value = text;
    return value_is_among(setting->value_name, text) ||
           (setting->takes_none && value_is_among("none", text)) ||
           error_set(error, ERROR_INVALID, "expected %s%s", setting->value_name,
                     setting->takes_none ? "|none" : "");
}

static bool parse_number(const Setting *setting, const char *text, double *value, Error *error) {
    char *end;
    bool is_whole = setting->type != SETTING_NUMBER;
    *value = is_whole ? (double)strtoll(text, &end, 10) : strtod(text, &end);
    if (!*end && *value >= setting->minimum && *value <= setting->maximum) return true;
    return error_set(error, ERROR_INVALID, "expected a %snumber from %.16g to %.16g",
                     is_whole ? "whole " : "", setting->minimum, setting->maximum);
}

static bool parse_integer(const Setting *setting, const char *text, int *value, Error *error) {
    double number;
    if (!parse_number(setting, text, &number, error)) return false;
    *value = (int)number;
    return true;
}

bool value_read_size(Text text, size_t *size_bytes, Error *error) {
    static const char units[] = "KMGT";
    char copy[64], *end;
    snprintf(copy, sizeof copy, "%.*s", TEXT_ARGS(text));
    double bytes = strtod(copy, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        bytes *= (double)(1ull << 10 * (unit - units + 1));
        end++;
    }
    bool ends_well = text.size < sizeof copy && (!*end || value_is_among(unit ? "B|iB" : "B", end));
    if (!isdigit((unsigned char)*copy) || !ends_well || bytes >= 0x1p60)
        return error_set(error, ERROR_INVALID, "expected a size such as 512M or 2G");
    *size_bytes = (size_t)bytes;
    return true;
}

double value_read_duration(Text text) {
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

const char *value_join_objects(const char *first, const char *second, Arena *arena) {
    if (!first || !second) return first ?: second;
    const Json *a = json_parse(arena, text_of(first), &(Error){0});
    const Json *b = json_parse(arena, text_of(second), &(Error){0});
    if (!json_is(a, JSON_OBJECT)) return first;
    if (!json_is(b, JSON_OBJECT) || !a->count) return second;
    return arena_printf(arena, "%.*s%s%s", (int)(strrchr(first, '}') - first), first,
                        b->count ? "," : "", strchr(second, '{') + 1);
}

static bool parse_size(const Setting *setting, const char *text, size_t *value, Error *error) {
    *value = SETTING_AUTOMATIC_SIZE;
    return (!strcmp(setting->default_value, "auto") && !strcasecmp(text, "auto")) ||
           value_read_size(text_of(text), value, error);
}

static bool parse_text(const Setting *setting, const char *text, const char **value, Error *error) {
    *value = text;
    if (setting->check) return setting->check(text, error);
    return !setting->place || setting->place(text, &(PlacementOptions){0}, error);
}

static bool add_overrides(const char *text, char *list, Error *error) {
    size_t size = strlen(list), room = SETTING_OVERRIDES_BYTES - size;
    if ((size_t)snprintf(list + size, room, "%s%s", size ? "," : "", text) < room)
        return overrides_check(list, error);
    return error_set(error, ERROR_INVALID, "all of them together may have %d bytes",
                     SETTING_OVERRIDES_BYTES - 1);
}

// As in llama-server, "none" empties the list, and \n stands for a line break.
static bool add_text(const char *text, SettingTexts *list, Error *error) {
    list->is_given = true;
    if (!strcmp(text, "none")) {
        list->count = 0;
        return true;
    }
    text = !strcmp(text, "\\n") ? "\n" : !strcmp(text, "\\t") ? "\t" : text;
    if (text[1] && strchr(text, '\\'))
        return error_set(error, ERROR_INVALID, "the only escapes are a lone \\n or \\t");
    if (list->count == SETTING_MAX_TEXTS || strlen(text) > DRY_MAX_BREAKER_BYTES)
        return error_set(error, ERROR_INVALID, "there may be %d, each of up to %d bytes",
                         SETTING_MAX_TEXTS, DRY_MAX_BREAKER_BYTES);
    list->items[list->count++] = text_of(text);
    return true;
}

bool value_store(const Setting *setting, const char *source, const char *text, Settings *settings,
                 Error *error) {
    void *field = (char *)settings + setting->offset;
    bool ok = true;
    if (!*text) return error_set(error, ERROR_INVALID, "%s needs a value", source);
    if (setting->replaces) *(const char **)((char *)settings + setting->replaces) = NULL;
    switch (setting->type) {
    case SETTING_SWITCH: ok = parse_switch(text, field, error); break;
    case SETTING_TEXT: ok = parse_text(setting, text, field, error); break;
    case SETTING_CHOICE: ok = parse_choice(setting, text, field, error); break;
    case SETTING_INTEGER: ok = parse_integer(setting, text, field, error); break;
    case SETTING_SIZE: ok = parse_size(setting, text, field, error); break;
    case SETTING_OVERRIDES: ok = add_overrides(text, field, error); break;
    case SETTING_TEXTS: ok = add_text(text, field, error); break;
    case SETTING_DRAFT_TYPES: ok = draft_types_read(text, field, error); break;
    case SETTING_NUMBER:
    case SETTING_WHOLE: ok = parse_number(setting, text, field, error); break;
    }
    return ok || error_prefix(error, "%s cannot be '%.80s'", source, text);
}

static bool texts_are_equal(const SettingTexts *first, const SettingTexts *second) {
    bool is_equal = first->is_given == second->is_given && first->count == second->count;
    for (size_t i = 0; is_equal && i < first->count; i++)
        is_equal = text_equal(first->items[i], second->items[i]);
    return is_equal;
}

bool value_is_equal(const Setting *setting, const Settings *first, const Settings *second) {
    const void *a = (const char *)first + setting->offset,
               *b = (const char *)second + setting->offset;
    switch (setting->type) {
    case SETTING_TEXT:
    case SETTING_CHOICE: {
        const char *text = *(const char *const *)a, *other = *(const char *const *)b;
        if (!text || !other) return text == other;
        return !(setting->is_path || setting->keeps_case ? strcmp : strcasecmp)(text, other);
    }
    case SETTING_OVERRIDES: return !strcmp(a, b);
    case SETTING_TEXTS: return texts_are_equal(a, b);
    case SETTING_SWITCH: return !memcmp(a, b, sizeof(bool));
    case SETTING_DRAFT_TYPES:
    case SETTING_INTEGER: return !memcmp(a, b, sizeof(int));
    case SETTING_SIZE: return !memcmp(a, b, sizeof(size_t));
    default: return !memcmp(a, b, sizeof(double));
    }
}
