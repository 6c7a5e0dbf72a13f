#include "base/machine.h"

#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/common.h"
#include "base/workers.h"

// Reads the numbers that a small system file starts with. Both are 0 if it is missing or says
// "max".
__attribute__((format(printf, 2, 3))) static void machine_read(long long numbers[2],
                                                               const char *format, ...) {
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    Buffer text = {0};
    Error error;
    buffer_read_file(&text, path, 4096, &error);
    char *rest;
    numbers[0] = strtoll(buffer_text(&text).data, &rest, 10);
    numbers[1] = strtoll(rest, NULL, 10);
    buffer_free(&text);
}

// The tightest limit that the version 2 control file `name` sets on this process's group or on one
// above it, divided by the file's second number if it has one. 0 if there is none.
static long long machine_group_limit(const char *root, const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/proc/self/cgroup", root);
    Buffer groups = {0};
    Error error;
    buffer_read_file(&groups, path, 65536, &error);
    const char *line = strstr(buffer_text(&groups).data, "0::/");
    const char *group = line ? line + 3 : "";
    long long tightest = 0;
    for (int size = (int)strcspn(group, "\n"), end = size; end >= 0; end--) {
        if (end < size && group[end] != '/') continue;
        long long limit[2];
        machine_read(limit, "%s/sys/fs/cgroup%.*s/%s", root, end, group, name);
        long long value = limit[1] > 0 ? DIVIDE_UP(limit[0], limit[1]) : limit[0];
        if (value > 0 && (!tightest || value < tightest)) tightest = value;
    }
    buffer_free(&groups);
    return tightest;
}

static long long machine_cpu_quota(const char *root) {
    long long quota[2], period[2];
    machine_read(quota, "%s/sys/fs/cgroup/cpu/cpu.cfs_quota_us", root);
    machine_read(period, "%s/sys/fs/cgroup/cpu/cpu.cfs_period_us", root);
    if (quota[0] > 0 && period[0] > 0) return DIVIDE_UP(quota[0], period[0]);
    return machine_group_limit(root, "cpu.max");
}

int machine_core_count(const char *root) {
    cpu_set_t allowed, cores;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
    CPU_ZERO(&cores);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        // A core goes by the number of its first hardware thread.
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
                 root, cpu);
        long long siblings[2] = {cpu};
        if (access(path, R_OK) == 0) machine_read(siblings, "%s", path);
        CPU_SET(siblings[0], &cores);
    }
    long long quota = machine_cpu_quota(root);
    int count = MIN(CPU_COUNT(&cores), WORKERS_MAX);
    return quota > 0 && quota < count ? (int)quota : MAX(count, 1);
}

static uint64_t machine_available_bytes(const char *root) {
    static const char label[] = "MemAvailable:";
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/proc/meminfo", root);
    Buffer text = {0};
    Error error;
    buffer_read_file(&text, path, 65536, &error);
    const char *line = strstr(buffer_text(&text).data, label);
    uint64_t bytes = line ? strtoull(line + strlen(label), NULL, 10) << 10
                          : (uint64_t)sysconf(_SC_AVPHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    buffer_free(&text);
    return bytes;
}

uint64_t machine_free_bytes(const char *root) {
    uint64_t available = machine_available_bytes(root);
    long long limit[2];
    machine_read(limit, "%s/sys/fs/cgroup/memory/memory.limit_in_bytes", root);
    if (limit[0] <= 0) limit[0] = machine_group_limit(root, "memory.max");
    return limit[0] > 0 ? MIN(available, (uint64_t)limit[0]) : available;
}
