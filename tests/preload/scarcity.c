#include "tests/preload/scarcity.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

// glibc's second names for its allocator. Looking the first ones up would allocate.
void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *block, size_t size) __asm__("__libc_realloc");
void *real_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");
void real_free(void *block) __asm__("__libc_free");

Scarcity *scarcity = &(Scarcity){0};

__attribute__((constructor)) static void scarcity_share(void) {
    const char *path = getenv("SCARCITY_FILE");
    if (!path) return;
    int file = open(path, O_RDWR | O_CLOEXEC);
    Scarcity *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED) abort();
    close(file);
    scarcity = shared;
}

static bool is_refused(void) {
    if (--scarcity->countdown) return false;
    errno = ENOMEM;
    return true;
}

static void *counted(void *block) {
    scarcity->block_count += block != NULL;
    return block;
}

void *malloc(size_t size) {
    return is_refused() ? NULL : counted(real_malloc(size));
}

void *calloc(size_t count, size_t size) {
    return is_refused() ? NULL : counted(real_calloc(count, size));
}

void *aligned_alloc(size_t alignment, size_t size) {
    return is_refused() ? NULL : counted(real_memalign(alignment, size));
}

void *realloc(void *block, size_t size) {
    if (!block) return malloc(size);
    return is_refused() ? NULL : real_realloc(block, size);
}

void free(void *block) {
    scarcity->block_count -= block != NULL;
    real_free(block);
}

void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
    if (is_refused()) return MAP_FAILED;
    void *start = mmap64(address, size, protection, flags, file, offset);
    if (start != MAP_FAILED) scarcity->mapped_bytes += (int64_t)size;
    return start;
}

int munmap(void *start, size_t size) {
    scarcity->mapped_bytes -= (int64_t)size;
    return (int)syscall(SYS_munmap, start, size);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*function)(void *),
                   void *argument) {
    __typeof__(pthread_create) *create = dlsym(RTLD_NEXT, "pthread_create");
    return is_refused() ? EAGAIN : create(thread, attributes, function, argument);
}
