// The value of --lora: NAME=PATH, or llama-server's PATH[:SCALE], or several with commas between.
// No state: any thread may call this.
#pragma once

#include <math.h>
#include <stdlib.h>

#include "base/text.h"

typedef struct {
    Text name, path; // an adapter with no name applies to its model
    double scale;    // 1 unless given. With 0, it is loaded at full strength but not applied.
} AdapterName;

// Takes the first item off `*rest`, without the blanks around its parts. A NUL follows the list.
static inline AdapterName adapter_list_take(Text *rest) {
    Text item = text_trim(text_take_until(rest, ','));
    if (memchr(item.data, '=', item.size)) {
        Text name = text_take_until(&item, '=');
        return (AdapterName){text_trim(name), text_trim(item), 1};
    }
    const char *colon = memrchr(item.data, ':', item.size);
    char *end = NULL;
    double scale = colon ? strtod(colon + 1, &end) : NAN;
    if (!isfinite(scale) || end != item.data + item.size || end == colon + 1)
        return (AdapterName){TEXT(""), item, 1};
    return (AdapterName){TEXT(""), text_slice(item, 0, (size_t)(colon - item.data)), scale};
}
