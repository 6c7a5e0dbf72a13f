#include "engine/speech/languages.h"

#include "base/common.h"

// In the order of their tokens. Models before large-v3 lack the last.
static const Language LANGUAGES[] = {
    {"en", "english"},        {"zh", "chinese"},     {"de", "german"},        {"es", "spanish"},
    {"ru", "russian"},        {"ko", "korean"},      {"fr", "french"},        {"ja", "japanese"},
    {"pt", "portuguese"},     {"tr", "turkish"},     {"pl", "polish"},        {"ca", "catalan"},
    {"nl", "dutch"},          {"ar", "arabic"},      {"sv", "swedish"},       {"it", "italian"},
    {"id", "indonesian"},     {"hi", "hindi"},       {"fi", "finnish"},       {"vi", "vietnamese"},
    {"he", "hebrew"},         {"uk", "ukrainian"},   {"el", "greek"},         {"ms", "malay"},
    {"cs", "czech"},          {"ro", "romanian"},    {"da", "danish"},        {"hu", "hungarian"},
    {"ta", "tamil"},          {"no", "norwegian"},   {"th", "thai"},          {"ur", "urdu"},
    {"hr", "croatian"},       {"bg", "bulgarian"},   {"lt", "lithuanian"},    {"la", "latin"},
    {"mi", "maori"},          {"ml", "malayalam"},   {"cy", "welsh"},         {"sk", "slovak"},
    {"te", "telugu"},         {"fa", "persian"},     {"lv", "latvian"},       {"bn", "bengali"},
    {"sr", "serbian"},        {"az", "azerbaijani"}, {"sl", "slovenian"},     {"kn", "kannada"},
    {"et", "estonian"},       {"mk", "macedonian"},  {"br", "breton"},        {"eu", "basque"},
    {"is", "icelandic"},      {"hy", "armenian"},    {"ne", "nepali"},        {"mn", "mongolian"},
    {"bs", "bosnian"},        {"kk", "kazakh"},      {"sq", "albanian"},      {"sw", "swahili"},
    {"gl", "galician"},       {"mr", "marathi"},     {"pa", "punjabi"},       {"si", "sinhala"},
    {"km", "khmer"},          {"sn", "shona"},       {"yo", "yoruba"},        {"so", "somali"},
    {"af", "afrikaans"},      {"oc", "occitan"},     {"ka", "georgian"},      {"be", "belarusian"},
    {"tg", "tajik"},          {"sd", "sindhi"},      {"gu", "gujarati"},      {"am", "amharic"},
    {"yi", "yiddish"},        {"lo", "lao"},         {"uz", "uzbek"},         {"fo", "faroese"},
    {"ht", "haitian creole"}, {"ps", "pashto"},      {"tk", "turkmen"},       {"nn", "nynorsk"},
    {"mt", "maltese"},        {"sa", "sanskrit"},    {"lb", "luxembourgish"}, {"my", "myanmar"},
    {"bo", "tibetan"},        {"tl", "tagalog"},     {"mg", "malagasy"},      {"as", "assamese"},
    {"tt", "tatar"},          {"haw", "hawaiian"},   {"ln", "lingala"},       {"ha", "hausa"},
    {"ba", "bashkir"},        {"jw", "javanese"},    {"su", "sundanese"},     {"yue", "cantonese"},
};

// Other codes and names in common use, each after Whisper's code.
static const Language ALIASES[] = {
    {"he", "iw"},        {"jw", "jv"},        {"no", "nb"},        {"tl", "fil"},
    {"tl", "filipino"},  {"zh", "cmn"},       {"zh", "mandarin"},  {"my", "burmese"},
    {"ca", "valencian"}, {"nl", "flemish"},   {"ht", "haitian"},   {"lb", "letzeburgesch"},
    {"ps", "pushto"},    {"pa", "panjabi"},   {"ro", "moldavian"}, {"ro", "moldovan"},
    {"si", "sinhalese"}, {"es", "castilian"},
};

// -1 if there is none.
static int language_index(Text name) {
    Text first_part = text_take_until(&name, '-');
    name = text_take_until(&first_part, '_');
    for (size_t i = 0; i < COUNT_OF(ALIASES); i++) {
        if (text_equal_in_any_case(name, text_of(ALIASES[i].name))) name = text_of(ALIASES[i].code);
    }
    for (size_t i = 0; i < COUNT_OF(LANGUAGES); i++) {
        if (text_equal_in_any_case(name, text_of(LANGUAGES[i].code)) ||
            text_equal_in_any_case(name, text_of(LANGUAGES[i].name)))
            return (int)i;
    }
    return -1;
}

bool language_find(const Speech *speech, Text name, int32_t *token, Error *error) {
    int index = language_index(text_trim(name));
    if (index < 0)
        return error_set(
            error, ERROR_INVALID,
            "'%.*s' is not one of Whisper's languages, which have codes such as en or de",
            TEXT_ARGS(name));
    if (index >= MAX(speech->language_count, 1))
        return error_set(error, ERROR_INVALID, "this model does not know %s%s",
                         LANGUAGES[index].name, speech->language_count ? "" : ", only English");
    *token = speech->language_count ? speech->tokens.first_language + index : 0;
    return true;
}

Language language_of(const Speech *speech, int32_t token) {
    size_t index = (size_t)(token - speech->tokens.first_language);
    return LANGUAGES[index < COUNT_OF(LANGUAGES) ? index : 0];
}
