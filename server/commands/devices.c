#include "server/commands/devices.h"

#include <stdio.h>

#include "kernels/registry/registry.h"

bool devices_run(const Settings *settings, Error *error) {
    (void)settings, (void)error;
    DeviceEntry device;
    for (int i = 0; device_list(i, &device); i++) {
        printf("%-16s%-13s%s\n", device.name, device.available ? "available" : "unavailable",
               device.description);
    }
    return true;
}
