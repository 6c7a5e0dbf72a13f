// GPUs: the modules that drive them, and their cards as devices. Any thread may call these.
//
// A module is loaded when it is first asked about, so one binary starts on any host.
#pragma once

#include "kernels/device.h"

// The entry at `*index`, or false with the number of entries taken from it. A module without cards
// has one entry, which says why.
bool gpu_list(int *index, DeviceEntry *entry);
// Whether it is a module's name, alone or with a number.
bool gpu_is_name(const char *name);
bool gpu_may_be_on(const char *name, int card);
// A module's name alone stands for its first card that works, and NULL for the first of any module
// that is not software.
Device *gpu_open(const char *name, Error *error);
// As device_open_others. A software driver counts only beside another.
int gpu_open_others(int card, Device **others, int most);
