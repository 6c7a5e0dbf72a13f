#include "engine/requests/sampler_order.h"

#include "base/common.h"

// A sampler's first row has its usual name.
static const struct {
    const char *name;
    char letter;
    Sampler sampler; // or 0 for one that pagoda lacks, and that needs a field to turn it on
} NAMES[] = {
    {"penalties", 'e', SAMPLER_PENALTIES},
    {"dry", 'd', SAMPLER_DRY},
    {"temperature", 't', SAMPLER_TEMPERATURE},
    {"temp", 't', SAMPLER_TEMPERATURE},
    {"top_n_sigma", 's', SAMPLER_TOP_N_SIGMA},
    {"top_k", 'k', SAMPLER_TOP_K},
    {"typ_p", 'y', SAMPLER_TYPICAL},
    {"typ", 'y', SAMPLER_TYPICAL},
    {"typical", 'y', SAMPLER_TYPICAL},
    {"typical_p", 'y', SAMPLER_TYPICAL},
    {"top_p", 'p', SAMPLER_TOP_P},
    {"nucleus", 'p', SAMPLER_TOP_P},
    {"min_p", 'm', SAMPLER_MIN_P},
    {"infill", 'i', SAMPLER_MIN_P}, // /infill sets min_p in its place
    {"xtc", 'x', SAMPLER_XTC},
    {"adaptive_p", 'a'},
    {"tfs_z", 'f'},
};

// In any letter case, and with a hyphen or nothing in place of an underscore.
static bool name_matches(Text given, const char *name) {
    size_t at = 0;
    for (; *name; name++) {
        int next = at < given.size ? tolower((unsigned char)given.data[at]) : 0;
        bool is_same = next == *name || (*name == '_' && next == '-');
        if (!is_same && *name != '_') return false;
        at += is_same;
    }
    return at == given.size;
}

void sampler_order_add(SamplerOrder *order, Sampler sampler) {
    order->is_given = true;
    if (sampler && !sampler_order_has(order, sampler))
        order->letters[strlen(order->letters)] = (char)sampler;
}

bool sampler_order_add_name(SamplerOrder *order, Text name) {
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        if (!name_matches(name, NAMES[i].name)) continue;
        sampler_order_add(order, NAMES[i].sampler);
        return true;
    }
    return false;
}

static bool sampler_order_add_letter(SamplerOrder *order, char letter) {
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        if (letter != NAMES[i].letter) continue;
        sampler_order_add(order, NAMES[i].sampler);
        return true;
    }
    return false;
}

bool sampler_order_parse(SamplerOrder *order, Text text) {
    *order = (SamplerOrder){.is_given = true};
    if (!text.size || sampler_order_add_name(order, text)) return true;
    bool ok = true;
    char mark = memchr(text.data, ';', text.size) ? ';' : ',';
    if (memchr(text.data, mark, text.size)) {
        while (text.size)
            ok &= sampler_order_add_name(order, text_trim(text_take_until(&text, mark)));
    } else {
        for (size_t i = 0; i < text.size; i++) ok &= sampler_order_add_letter(order, text.data[i]);
    }
    return ok;
}

const char *sampler_name(Sampler sampler) {
    size_t row = 0;
    while (NAMES[row].sampler != sampler) row++;
    return NAMES[row].name;
}
