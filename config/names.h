// The names of commands and settings, as users type them. An unknown one is refused with the
// nearest that is known. Any thread may call these.
#pragma once

#include "config/llama_flags.h"
#include "config/settings_table.h"

enum { MAX_FLAG_SIZE = 48 };

// What a name stands for: one of the two.
typedef struct {
    const Setting *setting;
    const PeerFlag *llama_flag; // that is not just another spelling
} Meaning;

bool names_find_command(const char *name, Command *command, Error *error);
// The command's setting with exactly this flag or short flag, or NULL.
const Setting *names_setting(Text flag, Command command);
bool names_find_flag(Text flag, Command command, Meaning *meaning, Error *error);
// A key of the settings file is one of `serve`'s flags without its dashes, in any letter case.
bool names_find_key(const char *key, Meaning *meaning, Error *error);
// Writes the name of the setting's environment variable, such as "PAGODA_CTX_SIZE".
void names_variable(const Setting *setting, char name[SETTING_VARIABLE_SIZE]);
