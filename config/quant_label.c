#include "config/quant_label.h"

#include "base/common.h"

static bool names_format(Text word) {
    static const char *const PREFIXES[] = {"Q", "IQ", "TQ", "F", "FP", "BF", "MXFP", "NVFP"};
    for (size_t i = 0; i < COUNT_OF(PREFIXES); i++) {
        size_t size = strlen(PREFIXES[i]);
        if (word.size > size && !strncasecmp(word.data, PREFIXES[i], size) &&
            isdigit((unsigned char)word.data[size]))
            return true;
    }
    return false;
}

// A label may follow an underscore, and hold some itself.
Text quant_label(Text stem) {
    size_t end = stem.size;
    for (size_t at = stem.size; at-- > 0;) {
        if (strchr("-./", stem.data[at])) end = at;
        bool starts_word = !at || strchr("-._/", stem.data[at - 1]);
        if (starts_word && names_format(text_slice(stem, at, end)))
            return text_slice(stem, at, end);
    }
    return TEXT("");
}

bool quant_names_folder(Text name) {
    if (text_starts_with(name, TEXT("UD-"))) name = text_slice(name, strlen("UD-"), name.size);
    return name.size && quant_label(name).size == name.size;
}
