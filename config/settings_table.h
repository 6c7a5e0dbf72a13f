// The constant tables of commands and settings. One row for each setting yields its flag, its
// PAGODA_* variable, its key in the settings file, its default and its line of help.
#pragma once

#include "config/settings.h"

enum { SETTING_VARIABLE_SIZE = 64 };

typedef struct {
    const char *name, *arguments, *help;
    const char *note;                  // further lines of help, or NULL
    int least_operands, most_operands; // the arguments that are no flags
    const char *short_name;            // or NULL
} CommandInfo;

typedef enum {
    SETTING_SWITCH,      // bool
    SETTING_TEXT,        // const char *
    SETTING_CHOICE,      // const char *, one of `value_name`, as in "one|other", in any letter case
    SETTING_INTEGER,     // int
    SETTING_SIZE,        // size_t
    SETTING_NUMBER,      // double, NAN unless given
    SETTING_WHOLE,       // the same, for whole numbers
    SETTING_OVERRIDES,   // char[SETTING_OVERRIDES_BYTES], a list that each value adds to
    SETTING_TEXTS,       // SettingTexts, which each value adds to
    SETTING_DRAFT_TYPES, // unsigned, a set that each flag adds to
} SettingType;

typedef enum {
    SCOPE_SERVER,
    SCOPE_LOAD, // a model's: names that differ in it cannot share a loaded model
    SCOPE_NAME, // a model's, and each of its names may have its own
} SettingScope;

typedef struct {
    const char *flag, *short_flag; // "--ctx-size" and "-c"; the second may be NULL
    const char *value_name;        // "N"; NULL for a switch that no value may follow
    size_t offset;                 // in Settings
    SettingType type;
    unsigned commands; // bit `1 << command` for each Command that takes it
    const char *help;
    const char *default_value; // as a user would type it, or NULL
    double minimum, maximum;   // of a number
    bool takes_none;           // a choice may also be "none", which its help explains
    bool names_model;          // such settings exclude each other
    bool holds_keys;           // it is a mistake to give it twice, or to leave its variable empty
    bool is_path, keeps_case;  // in either, the case of letters makes a difference
    size_t replaces;           // the offset of a text that is unset when this is set, or 0
    bool is_true_alone;        // its value follows only after "=", and is otherwise "true"
    bool needs_restart;        // a reload does not change it
    SettingScope scope;
    bool (*place)(const char *text, PlacementOptions *asked, Error *error); // reads a text, or NULL
    bool (*check)(const char *text, Error *error); // refuses a text, or NULL
} Setting;

extern const CommandInfo COMMANDS[COMMAND_COUNT];
extern const Setting SETTINGS[];
extern const size_t SETTING_COUNT;

static inline bool setting_applies(const Setting *setting, Command command) {
    return setting->commands >> command & 1;
}

static inline bool setting_replaces(const Setting *setting, const Setting *other) {
    return setting->replaces == other->offset;
}
