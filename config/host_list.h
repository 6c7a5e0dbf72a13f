// The value of --media-hosts: HOST or HOST:PORT, with commas between and blanks allowed around
// them. An IPv6 address stands in brackets. Any thread may call it.
#pragma once

#include "base/error.h"

bool host_list_check(const char *list, Error *error);
