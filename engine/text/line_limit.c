#include "engine/text/line_limit.h"

bool line_limit_cut(LineLimit *limit, Text *text, double elapsed_seconds) {
    bool is_late = limit->seconds > 0 && elapsed_seconds > limit->seconds;
    for (size_t i = 0; i < text->size; i++) {
        char byte = text->data[i];
        if (byte == ' ' || byte == '\t') {
            limit->indent++;
            continue;
        }
        bool is_outside = limit->is_indenting && limit->indent < limit->least_indent;
        if (is_outside || (byte == '\n' && is_late)) {
            text->size = is_outside ? i : i + 1;
            return true;
        }
        limit->is_indenting = byte == '\n';
        limit->indent = 0;
    }
    return false;
}
