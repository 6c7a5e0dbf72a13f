// The value of --lora: NAME=PATH, or several with commas between. No state: any thread may call
// this.
#pragma once

#include "base/text.h"

typedef struct {
    Text name, path;
} AdapterName;

// Takes the first item off `*rest`, without the blanks around its parts.
static inline AdapterName adapter_list_take(Text *rest) {
    Text item = text_take_until(rest, ','), name = text_take_until(&item, '=');
    return (AdapterName){text_trim(name), text_trim(item)};
}
