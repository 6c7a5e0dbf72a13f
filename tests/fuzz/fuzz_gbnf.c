// Compiles any bytes as GBNF and walks its masks. Without token terminals, the text must be UTF-8.
#include <stdlib.h>

#include "base/common.h"
#include "engine/text/grammar/characters.h"
#include "tests/support/grammar_walk.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    // No request may place the checker's marks. fuzz_schema and fuzz_turn reach them.
    static const char *const marks[] = {"%unique", "%delimited", "%name", "%multiple"};
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (memmem(data, size, marks[i], strlen(marks[i]))) return 0;
    Buffer text = {0};
    if (grammar_walk((Text){(const char *)data, size}, &text, &(Error){0}) &&
        !memchr(data, '<', size)) {
        uint32_t character;
        for (Text rest = buffer_text(&text); rest.size;)
            if (!scan_character(&rest, &character)) abort();
    }
    buffer_free(&text);
    return 0;
}
