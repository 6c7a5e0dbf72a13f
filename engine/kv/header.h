// What stands before a page that is kept outside the process, on disk or in a shared store:
//
//   "PGKV" | version: 4 bytes | key: 32 | size: 8 | XXH3-128 of the page: 16 | the page
//
// Numbers are little-endian. A reader makes the header that the page should have, and compares.
#pragma once

#include <endian.h>
#include <xxhash.h>

#include "engine/kv/names.h"

enum { PAGE_FORMAT_VERSION = 1 };

typedef struct {
    char magic[4];
    uint32_t version;
    PageName key;
    uint64_t size_bytes;
    XXH128_canonical_t checksum;
} PageHeader;
_Static_assert(sizeof(PageHeader) == 64, "the header has no padding");

static inline PageHeader page_header_of(const PageName *key, const void *page, size_t size_bytes) {
    PageHeader header = {
        {'P', 'G', 'K', 'V'}, htole32(PAGE_FORMAT_VERSION), *key, htole64(size_bytes)};
    XXH128_canonicalFromHash(&header.checksum, XXH3_128bits(page, size_bytes));
    return header;
}
