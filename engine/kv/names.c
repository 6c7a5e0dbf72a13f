#include "engine/kv/names.h"

#include <nettle/sha2.h>

#include "base/common.h"

PageName name_of_parts(uint8_t tag, const Text *parts, size_t count) {
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, 1, &tag);
    for (size_t i = 0; i < count; i++) {
        uint64_t size = parts[i].size;
        sha256_update(&hash, sizeof size, (const uint8_t *)&size);
        if (size) sha256_update(&hash, size, (const uint8_t *)parts[i].data);
    }
    PageName name;
    sha256_digest(&hash, sizeof name.bytes, name.bytes);
    return name;
}

PageName name_with_salt(const PageName *root, Text salt) {
    return name_of_parts('S', (Text[]){BYTES_OF(root, 1), salt}, 2);
}

PageName name_of_page(const PageName *parent, const int32_t tokens[PAGE_TOKENS]) {
    return name_of_parts('P', (Text[]){BYTES_OF(parent, 1), BYTES_OF(tokens, PAGE_TOKENS)}, 2);
}

PageName name_with_picture(const PageName *page, const PageName *range, int position) {
    return name_of_parts(
        'I', (Text[]){BYTES_OF(page, 1), BYTES_OF(range, 1), BYTES_OF(&position, 1)}, 3);
}

PageName name_in_store(const PageName *model, const PageName *page, int group) {
    return name_of_parts('K', (Text[]){BYTES_OF(model, 1), BYTES_OF(page, 1), BYTES_OF(&group, 1)},
                         3);
}

int name_compare(const void *left, const void *right) {
    return memcmp(left, right, sizeof(PageName));
}
