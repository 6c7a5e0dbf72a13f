// The formats of strings: the usual spellings of each, not all that its standard allows.
#include <stdio.h>

#include "base/common.h"
#include "engine/text/grammar/language.h"

#define LEAP_YEAR "([1-9]\\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)"
#define MONTH_AND_DAY                                                                              \
    "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "([1-9]\\d{3}-" MONTH_AND_DAY "|" LEAP_YEAR "-02-29)"
#define HOUR_AND_MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_AND_MINUTE ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" HOUR_AND_MINUTE ")"
#define UNITS(a, b, c)                                                                             \
    "(\\d{1,6}" a "(\\d{1,6}" b "(\\d{1,6}" c ")?)?|\\d{1,6}" b "(\\d{1,6}" c ")?|\\d{1,6}" c ")"
#define DURATION_TIME "T" UNITS("H", "M", "S")
#define HEX "[0-9a-fA-F]"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define GROUP HEX "{1,4}"
#define GROUPS(colons) "(" GROUP "(:" GROUP "){0," #colons "})?"
#define GAP(before, after) GROUPS(before) "::" GROUPS(after)
#define LABEL "[a-zA-Z0-9](-?[a-zA-Z0-9])"
#define DOMAIN "(" LABEL "*\\.)+[a-zA-Z]{2,}"
#define URI_CHARACTER "([\\w.~!$&'()*+,;=:@/?-]|%" HEX HEX ")"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define IPV6 "(" GROUP "(:" GROUP "){7}|" GAP(0, 5) "|" GAP(2, 3) "|" GAP(5, 0) ")"
#define IPV4_INTERFACE IPV4 "(/(3[0-2]|[12]?\\d))?"
#define IPV6_INTERFACE IPV6 "(/(12[0-8]|1[01]\\d|[1-9]?\\d))?"
#define UUID(version) HEX "{8}-" HEX "{4}-" version HEX "{3}-[89abAB]" HEX "{3}-" HEX "{12}"
#define EMAIL "[\\w%+-]+(\\.[\\w%+-]+)*@" DOMAIN
#define HOSTNAME "(" LABEL "{0,30}\\.){0,3}" LABEL "{0,30}"
// These take the counts of their repetitions. Browsers, and so Pydantic and Zod, read a host whose
// last label is a number as an address, and allow neither a user nor a port after `file`.
#define HOST(labels, letters)                                                                      \
    "(((xn--)?" LABEL letters "\\.)" labels "(xn--)?[a-zA-Z](-?[a-zA-Z0-9])" letters "|" IPV4 ")"
#define SCHEME_BUT_FILE "([a-eg-z]|f[a-hj-z]|fi[a-km-z])[a-z0-9+.-]{0,29}"
#define USER(count) "(\\w([\\w.~!$&'()*+,;=:-]|%" HEX HEX ")" count "@)?"
#define PORT "(:(\\d{1,4}|[1-5]\\d{4}))?"
#define FRAGMENT(count) "(#" URI_CHARACTER count ")?"
#define URI_OF(user, host, path, fragment)                                                         \
    "((" SCHEME_BUT_FILE "://" user host PORT "([/?]" URI_CHARACTER path ")?"                      \
    "|(file://(localhost)?/|(mailto|urn|tel|data):\\w)" URI_CHARACTER path                         \
    ")" FRAGMENT(fragment) ")"
#define URI URI_OF(USER("*"), HOST("*", "*"), "*", "*")
#define URI_WITHOUT_USER URI_OF("", HOST("*", "*"), "*", "*")
// At most 35 + 146 for the user + 413 for the host + 6 + 1,201 for the path + 193 = 1,994
// characters.
#define BOUNDED_URI URI_OF(USER("{0,48}"), HOST("{0,5}", "{0,31}"), "{0,400}", "{0,64}")
#define SEGMENT "([\\w.~!$&'()*+,;=@-]|%" HEX HEX ")"
#define RELATIVE_URI SEGMENT "*(/" SEGMENT "+)*/?(\\?" URI_CHARACTER "*)?" FRAGMENT("*")
#define POINTER "(/([^~/]|~[01])*)*"
#define BASE64(digit) "(" digit "{4})*(" digit "[AQgw]==|" digit "{2}[AEIMQUYcgkosw048]=)?"
#define REGEX_ATOM                                                                                 \
    "([\\w ,:;<=>@#%&'\"/!~.-]|\\\\[dDwWsSnt.*+?^$|(){}\\[\\]\\\\/]|"                              \
    "\\[\\^?(\\w|a-z|A-Z|0-9|a-f|A-F|1-9|[ .,:@%+]|\\\\[dws.-])+-?\\])"
#define REGEX_COUNT "([*+?]\\??|\\{\\d{1,3},?\\}|\\{\\d,[1-9]\\d\\}|\\{[01],[1-9]\\})?"
#define REGEX_FLAT "(" REGEX_ATOM REGEX_COUNT "|[|^$]|\\\\[bB])"

static const struct {
    const char *name, *pattern;
    const char *counted; // if not NULL, a simpler one to go with a maxLength
} formats[] = {
    // The standard's
    {"date", DATE},
    {"time", TIME},
    {"date-time", DATE "T" TIME},
    {"duration", "P(" UNITS("Y", "M", "D") "(" DURATION_TIME ")?|" DURATION_TIME "|\\d{1,6}W)"},
    {"uuid", HEX "{8}(-" HEX "{4}){3}-" HEX "{12}"},
    {"email", EMAIL},
    {"idn-email", EMAIL},
    {"hostname", HOSTNAME},
    {"idn-hostname", HOSTNAME},
    {"ipv4", IPV4},
    {"ipv6", IPV6},
    {"uri", URI, URI_WITHOUT_USER},
    {"iri", URI, URI_WITHOUT_USER},
    {"uri-reference", URI "|" RELATIVE_URI, URI_WITHOUT_USER "|" RELATIVE_URI},
    {"iri-reference", URI "|" RELATIVE_URI, URI_WITHOUT_USER "|" RELATIVE_URI},
    {"uri-template", "([\\w.~!$&()*+,;=:@/?#-]|\\{[+#./;?&]?\\w+(,\\w+)*\\})*"},
    {"json-pointer", POINTER},
    {"relative-json-pointer", "(0|[1-9]\\d{0,8})(#|" POINTER ")"},
    {"regex", "(" REGEX_FLAT "|\\((\\?:)?" REGEX_FLAT "*\\)" REGEX_COUNT ")*"},
    // Pydantic's, and OpenAPI's `byte`
    {"uuid1", UUID("1")},
    {"uuid3", UUID("3")},
    {"uuid4", UUID("4")},
    {"uuid5", UUID("5")},
    {"uuid6", UUID("6")},
    {"uuid7", UUID("7")},
    {"uuid8", UUID("8")},
    {"name-email", EMAIL "|\\w+( \\w+)* <" EMAIL ">"},
    {"multi-host-uri",
     "[a-z][a-z0-9+.-]*://(\\w+(:\\w+)?@)?" HOST("*", "*") "(:\\d{1,4})?(/\\w" URI_CHARACTER "*)?"},
    {"ipvanyaddress", IPV4 "|" IPV6},
    {"ipv4interface", IPV4_INTERFACE},
    {"ipv6interface", IPV6_INTERFACE},
    {"ipvanyinterface", IPV4_INTERFACE "|" IPV6_INTERFACE},
    {"base64", BASE64("[A-Za-z0-9+/]")},
    {"byte", BASE64("[A-Za-z0-9+/]")},
    {"fraction", "-?\\d{1,18}(/[1-9]\\d{0,17}|\\.\\d{1,18})?"},
};

bool format_is_open_ended(Text name) {
    static const char *const words[] = {"uri", "iri", "email", "hostname", "pointer", "regex"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (memmem(name.data, name.size, words[i], strlen(words[i]))) return true;
    return false;
}

const char *format_outline(Text name) {
    static const char *const outlines[][2] = {
        {"date", "^[0-9-]{10}$"},
        {"time", "^[0-9]{2}:[0-9]{2}"},
        {"date-time", "^[0-9-]{10}[Tt ]"},
        {"duration", "^[-+]?[Pp]"},
        {"uuid", "^[0-9a-fA-F-]{36}$"},
        {"email", "@"},
        {"idn-email", "@"},
        {"hostname", "^[a-zA-Z0-9.-]+$"},
        {"ipv4", "^[0-9.]{7,15}$"},
        {"ipv6", "^[0-9a-fA-F]{0,4}:[0-9a-fA-F]{0,4}:"},
        {"uri", "^[a-zA-Z][a-zA-Z0-9+.-]*:"},
        {"iri", "^[a-zA-Z][a-zA-Z0-9+.-]*:"},
    };
    for (size_t i = 0; i < COUNT_OF(outlines); i++)
        if (text_is(name, outlines[i][0])) return outlines[i][1];
    return NULL;
}

Term language_bounded_uris(Languages *languages) {
    return language_pattern(languages, BOUNDED_URI);
}

// ---- Networks, whose addresses have only zeros after the prefix ----

static Term join(Languages *languages, const char *before, Term middle, const char *after) {
    middle = language_sequence(languages, middle, language_pattern(languages, after));
    return language_sequence(languages, language_pattern(languages, before), middle);
}

static Term ipv4_networks(Languages *languages) {
    Term all = TERM_NOTHING, octet = language_pattern(languages, OCTET);
    for (uint32_t bits = 0; bits <= 32; bits++) {
        uint32_t whole = MIN(bits / 8, 3), step = 256 >> (bits - whole * 8);
        char before[sizeof OCTET + 32], after[32];
        snprintf(before, sizeof before, "(%s\\.){%u}", OCTET, whole);
        snprintf(after, sizeof after, "(\\.0){%u}/%u", 3 - whole, bits);
        Term last = language_both(languages, octet, language_multiples(languages, step, 0));
        all = language_choice(languages, join(languages, before, last, after), all);
    }
    return all;
}

// Only those whose prefix covers all the groups that are written.
static Term ipv6_networks(Languages *languages) {
    Term all = TERM_NOTHING, lengths = TERM_NOTHING;
    for (int bits = 128; bits >= 0; bits--) {
        char text[64];
        snprintf(text, sizeof text, "%d", bits);
        lengths = language_choice(languages, language_pattern(languages, text), lengths);
        if (bits % 16) continue;
        snprintf(text, sizeof text, "%s(:%s){%d}%s/", GROUP, GROUP, bits / 16 - 1,
                 bits < 128 ? "::" : "");
        all = language_choice(languages, join(languages, bits ? text : "::/", lengths, ""), all);
    }
    return all;
}

bool language_format(Languages *languages, Text name, bool is_counted, Term *term) {
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        const char *pattern =
            is_counted && formats[i].counted ? formats[i].counted : formats[i].pattern;
        if (text_is(name, formats[i].name))
            return language_parse(languages, text_of(pattern), term);
    }
    bool is_any = text_is(name, "ipvanynetwork");
    *term = is_any || text_is(name, "ipv4network") ? ipv4_networks(languages) : TERM_NOTHING;
    if (is_any || text_is(name, "ipv6network"))
        *term = language_choice(languages, ipv6_networks(languages), *term);
    return *term != TERM_NOTHING;
}
