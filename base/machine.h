// What this process may use of the machine. Any thread may ask.
#pragma once

#include <stdint.h>

// Physical cores in the affinity mask, capped by the container's CPU quota. `root` goes before /sys
// and /proc in every path: "" for this machine.
int machine_core_count(const char *root);
// The memory that can be had without swapping, capped by the container's limit.
uint64_t machine_free_bytes(const char *root);
