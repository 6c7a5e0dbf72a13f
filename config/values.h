// A setting's value: from what a user typed to its field. Any thread may call these.
#pragma once

#include "config/settings_table.h"

// The words that turn a switch on and off, for value_is_among.
#define VALUES_FOR_ON "1|true|yes|on|enabled"
#define VALUES_FOR_OFF "0|false|no|off|disabled"

// Whether `word` stands in "one|other", in any letter case.
bool value_is_among(const char *choices, const char *word);
// 512M, 1.5G, 2GiB and 2gb all count in powers of 1024.
bool value_read_size(Text text, size_t *size_bytes, Error *error);
// Seconds, or numbers with units as in "1h30m". NAN for anything else. A NUL follows `text`.
double value_read_duration(Text text);
// `source` is what gave `text`, which the settings then borrow.
bool value_store(const Setting *setting, const char *source, const char *text, Settings *settings,
                 Error *error);
bool value_is_equal(const Setting *setting, const Settings *first, const Settings *second);
// The members of two JSON objects as one object, in which the later of two with one key counts.
// Either may be NULL. A text that is no object is returned as it is, for the catalog to refuse.
// NULL if both are, or if memory runs out.
const char *value_join_objects(const char *first, const char *second, Arena *arena);
