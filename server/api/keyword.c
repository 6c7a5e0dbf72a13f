#include "server/api/keyword.h"

int keyword_read(const Fields *fields, const char *key, const char *const *words, size_t count) {
    const Json *given = fields_get(fields, key, JSON_STRING);
    if (!given) return 0;
    for (size_t i = 0; i < count; i++) {
        if (text_is(given->text, words[i])) return (int)i;
    }
    Buffer list = {0};
    for (size_t i = 0; i < count; i++)
        buffer_printf(&list, "%s%s", !i ? "" : i + 1 < count ? ", " : " or ", words[i]);
    fields_refuse(fields, key, "invalid_value", "must be %s", buffer_text(&list).data);
    buffer_free(&list);
    return 0;
}
