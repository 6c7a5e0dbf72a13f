#include "config/names.h"

#include <stdio.h>

#include "base/common.h"
#include "config/vllm_flags.h"

// The edits that turn the start of `typed` into `known`.
static size_t edit_distance(Text typed, const char *known) {
    size_t size = MIN(typed.size, MAX_FLAG_SIZE), row[MAX_FLAG_SIZE + 1];
    for (size_t i = 0; i <= size; i++) row[i] = i;
    for (; *known; known++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= size; i++) {
            size_t replaced = diagonal + (tolower((unsigned char)typed.data[i - 1]) != *known);
            diagonal = row[i];
            row[i] = MIN(replaced, MIN(row[i], row[i - 1]) + 1);
        }
    }
    return row[size];
}

typedef struct {
    const char *name;
    size_t distance;
} Nearest;

static void nearest_consider(Nearest *nearest, Text typed, const char *known) {
    if (!known) return;
    // The start of a name, as in --ctx, is closer than any misspelling.
    size_t distance = text_starts_with(text_of(known), typed) ? 0 : edit_distance(typed, known);
    if (!nearest->name || distance < nearest->distance) *nearest = (Nearest){known, distance};
}

bool names_find_command(const char *name, Command *command, Error *error) {
    Nearest nearest = {0};
    for (*command = COMMAND_SERVE; *command < COMMAND_COUNT; ++*command) {
        const CommandInfo *info = &COMMANDS[*command];
        if (!strcmp(name, info->name) || !strcmp(name, info->short_name ?: info->name)) return true;
        nearest_consider(&nearest, text_of(name), info->name);
    }
    if (nearest.distance > 1) // the names are short: Ollama's `show` is two edits from `stop`
        return error_set(error, ERROR_INVALID, "unknown command '%.80s'; 'pagoda help' lists them",
                         name);
    return error_set(error, ERROR_INVALID, "unknown command '%.80s'; the nearest is '%s'", name,
                     nearest.name);
}

const Setting *names_setting(Text flag, Command command) {
    for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++) {
        bool is_named = text_is(flag, setting->flag) ||
                        (setting->short_flag && text_is(flag, setting->short_flag));
        if (is_named && setting_applies(setting, command)) return setting;
    }
    return NULL;
}

static bool meaning_of(Text flag, Command command, Meaning *meaning) {
    *meaning = (Meaning){names_setting(flag, command)};
    const PeerFlag *row = meaning->setting ? NULL : llama_flag_find(flag);
    if (row && row->treatment == PEER_RENAMED) {
        meaning->setting = names_setting(text_of(row->setting), command);
    } else if (command == COMMAND_SERVE) {
        meaning->llama_flag = row;
    }
    return meaning->setting || meaning->llama_flag;
}

bool names_find_flag(Text flag, Command command, Meaning *meaning, Error *error) {
    if (meaning_of(flag, command, meaning)) return true;
    for (Command other = COMMAND_SERVE; other < COMMAND_COUNT; other++) {
        if (names_setting(flag, other) || vllm_flag_find(flag, ""))
            return error_set(error, ERROR_INVALID, "'pagoda %s' does not take %.*s",
                             COMMANDS[command].name, TEXT_ARGS(flag));
    }
    Nearest nearest = {0};
    for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++) {
        if (!setting_applies(setting, command)) continue;
        nearest_consider(&nearest, flag, setting->flag);
        nearest_consider(&nearest, flag, setting->short_flag);
    }
    nearest_consider(&nearest, flag, "--help");
    // One that differs in more than a third of its letters is no likely meaning.
    if (nearest.distance > MAX(flag.size / 3, 2))
        return error_set(error, ERROR_INVALID,
                         "unknown flag %.*s; 'pagoda help %s' lists the flags", TEXT_ARGS(flag),
                         COMMANDS[command].name);
    return error_set(error, ERROR_INVALID, "unknown flag %.*s; the nearest is %s", TEXT_ARGS(flag),
                     nearest.name);
}

bool names_find_key(const char *key, Meaning *meaning, Error *error) {
    char spelling[MAX_FLAG_SIZE] = "--";
    Text flag = {spelling, strlen("--")};
    for (const char *at = key + strspn(key, "-"); *at && flag.size < MAX_FLAG_SIZE; at++)
        spelling[flag.size++] =
            (char)(*at == '_' || *at == ' ' ? '-' : tolower((unsigned char)*at));
    if (meaning_of(flag, COMMAND_SERVE, meaning) ||
        meaning_of(text_slice(flag, 1, flag.size), COMMAND_SERVE, meaning))
        return true;
    if (vllm_flag_find(flag, ""))
        return error_set(error, ERROR_INVALID, "vLLM's %.*s works only on the command line",
                         TEXT_ARGS(flag));
    Nearest nearest = {0};
    for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++) {
        if (setting_applies(setting, COMMAND_SERVE))
            nearest_consider(&nearest, flag, setting->flag);
    }
    return error_set(error, ERROR_INVALID, "unknown key '%.80s'; the nearest is '%s'", key,
                     nearest.name + strlen("--"));
}

void names_variable(const Setting *setting, char name[SETTING_VARIABLE_SIZE]) {
    snprintf(name, SETTING_VARIABLE_SIZE, "PAGODA_%s", setting->flag + strlen("--"));
    for (char *at = name; *at; at++) *at = (char)(*at == '-' ? '_' : toupper((unsigned char)*at));
}
