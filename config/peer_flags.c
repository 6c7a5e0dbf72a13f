#include "config/peer_flags.h"

#include <stdio.h>

#include "config/given.h"
#include "config/values.h"

static bool peer_flag_is_named(const PeerFlag *row, Text flag) {
    for (const char *at = row->names; *at; at += *at == ' ') {
        Text name = {at, strcspn(at, "* ")};
        bool is_start = at[name.size] == '*';
        if (is_start ? text_starts_with(flag, name) : text_equal(flag, name)) return true;
        at += name.size + is_start;
    }
    return false;
}

const PeerFlag *peer_flag_find(const PeerFlag *rows, size_t count, Text flag) {
    for (size_t i = 0; i < count; i++) {
        if (peer_flag_is_named(&rows[i], flag)) return &rows[i];
    }
    return NULL;
}

bool peer_flag_ignore(Text name, Settings *settings) {
    size_t size = strlen(settings->ignored_flags);
    snprintf(settings->ignored_flags + size, sizeof settings->ignored_flags - size, " %.*s",
             TEXT_ARGS(name));
    return true;
}

bool peer_flag_pass_over(const char *peer, const PeerFlag *row, Text flag, const char *value,
                         Settings *settings, Error *error) {
    bool is_switch = row->arity == PEER_NO_VALUE;
    const char *neutral = is_switch ? VALUES_FOR_OFF : row->neutral;
    if (row->treatment != PEER_REFUSED || (neutral && value_is_among(neutral, value)))
        return peer_flag_ignore(flag, settings);
    return error_set(error, ERROR_UNSUPPORTED, "%s's %.*s%s%.80s is not supported; %s", peer,
                     TEXT_ARGS(flag), is_switch ? "" : " ", is_switch ? "" : value, row->advice);
}

static bool peer_flag_translate(const PeerFlag *row, const char *value, Settings *settings,
                                Error *error) {
    if (row->defaults) return given_defaults(row->defaults, settings, error);
    if (row->translate) return row->translate(value, settings, error);
    const Json *object = json_parse(&settings->strings, text_of(value), error);
    if (!object) return false;
    if (!json_is(object, JSON_OBJECT))
        return error_set(error, ERROR_INVALID, "expected a JSON object");
    for (const Json *member = object->items; member < object->items + object->count; member++) {
        if (member->kind != JSON_NULL && !row->translate_member(member, settings, error))
            return false;
    }
    return true;
}

bool peer_flag_apply(const char *peer, const PeerFlag *row, Text flag, const char *value,
                     Settings *settings, Error *error) {
    bool ok, is_on = !*value || value_is_among(VALUES_FOR_ON, value);
    switch (row->treatment) {
    case PEER_RENAMED: ok = given_set(row->setting, *value ? value : "on", settings, error); break;
    case PEER_TRANSLATED: ok = peer_flag_translate(row, value, settings, error); break;
    case PEER_OPPOSITE:
        if (is_on) peer_flag_ignore(flag, settings);
        return given_set(row->setting, is_on ? "off" : "on", settings, error);
    default: return peer_flag_pass_over(peer, row, flag, value, settings, error);
    }
    return ok || error_prefix(error, "%s's %.*s", peer, TEXT_ARGS(flag));
}
