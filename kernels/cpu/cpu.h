// The CPU device. One binary holds its kernels for several instruction sets, and picks at run time.
#pragma once

#include "kernels/device.h"

typedef struct CpuKernels CpuKernels;

typedef struct {
    const char *name, *description;
    bool (*available)(void);
    const CpuKernels *kernels;
    void (*amend)(CpuKernels *kernels); // if not NULL, it replaces some of them
} CpuVariant;

// Best first. The last runs anywhere.
extern const CpuVariant CPU_VARIANTS[];
extern const int CPU_VARIANT_COUNT;

Device *cpu_open(const CpuVariant *variant, Workers *workers, Error *error);
