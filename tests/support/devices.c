#include "tests/support/devices.h"

#include <stdlib.h>

#include "base/text.h"
#include "tests/support/testing.h"

bool devices_next(int *index, DeviceEntry *entry) {
    const char *wanted = getenv("PAGODA_TEST_DEVICE") ?: "";
    bool is_first = *index == 0;
    while (device_list((*index)++, entry)) {
        if (entry->available && strcmp(entry->name, "reference") != 0 &&
            text_starts_with(text_of(entry->name), text_of(wanted)))
            return true;
    }
    if (is_first) fail_msg("this machine has no device \"%s\"", wanted);
    return false;
}

bool device_is_emulated(const DeviceEntry *entry) {
    return text_starts_with(text_of(entry->description), TEXT("Emulator"));
}
