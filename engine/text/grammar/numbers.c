// Bounds and steps of numbers as regular languages: decimals are compared digit by digit.
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/common.h"
#include "engine/text/grammar/language.h"

enum { MAX_EXPONENT = 99, LISTED_MULTIPLES = 1000 };

void number_append_decimal(Buffer *out, const Json *number) {
    double value = number->number == 0 ? 0 : fmin(fmax(number->number, -DBL_MAX), DBL_MAX);
    if (value != 0 && isfinite(number->number) && !strpbrk(number->text.data, ".eE")) {
        // An integer is taken as it was written, because a double may not hold it.
        buffer_printf(out, "%s%s", value < 0 ? "-" : "",
                      number->text.data + strspn(number->text.data, "-0"));
        return;
    }
    char shortest[32];
    int precision = -1;
    do {
        snprintf(shortest, sizeof shortest, "%.*e", ++precision, value);
    } while (strtod(shortest, NULL) != value);
    int exponent = (int)strtol(strchr(shortest, 'e') + 1, NULL, 10);
    buffer_printf(out, "%.*f", MAX(0, precision - exponent), value);
}

// Decimals without a sign that lie above or below `bound`, which has none either.
static Term compare_magnitude(Languages *languages, Text bound, bool above, bool inclusive) {
    Term digit = language_pattern(languages, "\\d"), digits = language_pattern(languages, "\\d*");
    Term fraction = language_pattern(languages, "(\\.\\d*)?");
    uint32_t whole_size = (uint32_t)strcspn(bound.data, ".");

    // From the last digit to the first: what may follow, if all before it was equal to the bound.
    Term term = inclusive
                    ? language_pattern(languages, whole_size == bound.size ? "(\\.0*)?" : "0*")
                    : TERM_NOTHING;
    if (above) {
        const char *more = whole_size == bound.size ? "\\.0*[1-9]\\d*" : "0*[1-9]\\d*";
        term = language_choice(languages, language_pattern(languages, more), term);
    }
    for (uint32_t at = (uint32_t)bound.size; at-- > 0;) {
        uint32_t same = (uint8_t)bound.data[at];
        term = language_sequence(languages, language_range(languages, same, same), term);
        if (at >= whole_size && !above) term = language_choice(languages, TERM_EMPTY, term);
        if (at == whole_size) continue;
        Term rest = digits;
        if (at < whole_size) {
            rest = language_repeat(languages, digit, whole_size - at - 1, whole_size - at - 1);
            rest = language_sequence(languages, rest, fraction);
        }
        Term beyond = above ? language_range(languages, same + 1, '9')
                            : language_range(languages, '0', same - 1);
        term = language_choice(languages, language_sequence(languages, beyond, rest), term);
    }
    Term other_size = above ? language_repeat(languages, digit, whole_size + 1, UNBOUNDED)
                            : language_repeat(languages, digit, 1, whole_size - 1);
    return language_choice(languages, language_sequence(languages, other_size, fraction), term);
}

// Exponents from `low` to `high` with their letter, such as e5, E+05 and e-12.
static Term exponents_between(Languages *languages, int low, int high) {
    Term all = TERM_NOTHING;
    for (int sign = -1; sign <= 1; sign += 2) {
        int least = MAX(sign < 0 ? -high : low, sign < 0), most = sign < 0 ? -low : high;
        Term digits = TERM_NOTHING;
        for (int tens = least / 10; tens <= MIN(most, MAX_EXPONENT) / 10 && least <= most; tens++) {
            Term first = language_range(languages, '0' + tens, '0' + tens);
            if (!tens) first = language_choice(languages, TERM_EMPTY, first);
            Term last = language_range(languages, '0' + MAX(least - tens * 10, 0),
                                       '0' + MIN(most - tens * 10, 9));
            digits = language_choice(languages, language_sequence(languages, first, last), digits);
        }
        Term start = language_pattern(languages, sign < 0 ? "[eE]-" : "[eE]\\+?");
        all = language_choice(languages, language_sequence(languages, start, digits), all);
    }
    return all;
}

// Like compare_magnitude, for numbers such as 2.5e-3, which have one digit before the point.
static Term compare_scientific(Languages *languages, Text bound, bool above, bool inclusive) {
    size_t zeros = strspn(bound.data, "0."), whole_size = strcspn(bound.data, ".");
    if (zeros == bound.size)
        return above ? language_pattern(languages, "[\\d.]+[eE].*") : TERM_NOTHING;
    int exponent = zeros ? 1 - (int)zeros : (int)whole_size - 1;
    // A large integer lies between two doubles, so a number that is near it may round past it.
    bool is_exact = whole_size <= DBL_DIG;
    Term beyond = above ? exponents_between(languages, exponent + (is_exact ? 1 : 2), MAX_EXPONENT)
                        : exponents_between(languages, -MAX_EXPONENT, exponent - 1);
    Term mantissas = language_pattern(languages, "[1-9](\\.\\d+)?");
    beyond = language_sequence(languages, mantissas, beyond);
    if (!is_exact) return beyond;

    Buffer mantissa = {0}; // of the bound
    for (size_t at = zeros; at < bound.size; at++) {
        if (at == whole_size) continue;
        if (mantissa.size == 1) buffer_append_text(&mantissa, TEXT("."));
        buffer_append(&mantissa, bound.data + at, 1);
    }
    Text digits = buffer_text(&mantissa);
    while (text_ends_with(digits, TEXT("0")) || text_ends_with(digits, TEXT("."))) digits.size--;
    Term near =
        language_both(languages, mantissas, compare_magnitude(languages, digits, above, inclusive));
    languages->failed |= mantissa.failed;
    buffer_free(&mantissa);
    near = language_sequence(languages, near, exponents_between(languages, exponent, exponent));
    return language_choice(languages, near, beyond);
}

Term language_compare(Languages *languages, const Json *bound, bool above, bool inclusive,
                      bool with_exponents) {
    Buffer decimal = {0};
    number_append_decimal(&decimal, bound);
    Text magnitude = buffer_text(&decimal);
    bool negative = scan_word(&magnitude, "-");
    Term same_sign = compare_magnitude(languages, magnitude, above != negative, inclusive);
    if (with_exponents)
        same_sign = language_choice(
            languages, compare_scientific(languages, magnitude, above != negative, inclusive),
            same_sign);
    Term other_sign =
        above == negative ? language_pattern(languages, "[\\d.][\\d.eE+-]*") : TERM_NOTHING;
    languages->failed |= decimal.failed;
    buffer_free(&decimal);
    Term negatives = language_sequence(languages, language_pattern(languages, "-"),
                                       negative ? same_sign : other_sign);
    return language_choice(languages, negatives, negative ? other_sign : same_sign);
}

bool language_steps(Languages *languages, const Json *step, Term *term, bool *is_binary) {
    // The step is `digits` * 10^`zeros` / 10^`places`, where one of those two is 0.
    Buffer decimal = {0};
    number_append_decimal(&decimal, step);
    Text text = buffer_text(&decimal);
    size_t point = strcspn(text.data, ".");
    uint32_t places = point < text.size ? (uint32_t)(text.size - point - 1) : 0, zeros = 0;
    for (; text_ends_with(text, TEXT("0")); text.size--) zeros++;
    uint64_t digits = 0;
    for (size_t i = 0; i < text.size && digits <= MAX_COUNT; i++)
        if (i != point) digits = digits * 10 + (uint64_t)(text.data[i] - '0');
    languages->failed |= decimal.failed;
    buffer_free(&decimal);
    if (!digits || digits > MAX_COUNT) return false;

    *is_binary = fmod((double)digits, pow(5, places)) == 0;
    Term zero = language_range(languages, '0', '0');
    Term tail = language_sequence(languages, language_repeat(languages, zero, zeros, zeros),
                                  language_pattern(languages, places ? "0*" : "(\\.0+)?"));
    *term =
        language_sequence(languages, language_multiples(languages, (uint32_t)digits, places), tail);
    *term = language_choice(languages, language_pattern(languages, "0(\\.0+)?"), *term);
    *term = language_sequence(languages, language_pattern(languages, "-?"), *term);
    return true;
}

Term language_first_multiples(Languages *languages, const Json *step) {
    if (!step || step->number != trunc(step->number) || step->number > MAX_COUNT)
        return TERM_NOTHING;
    Term all = TERM_NOTHING;
    for (int count = 0; count <= LISTED_MULTIPLES; count++) {
        char digits[32];
        snprintf(digits, sizeof digits, "%.0f", step->number * count);
        all = language_choice(languages, language_literal(languages, text_of(digits)), all);
    }
    return language_sequence(languages, language_pattern(languages, "-?"), all);
}

Term language_decimals(Languages *languages, bool with_fractions) {
    Term integers = language_pattern(languages, "0|-?[1-9]\\d{0,18}");
    if (!with_fractions) return integers;
    // A double tells apart all decimals of 15 digits, so none is rounded onto a bound.
    Term fractions = language_both(
        languages, language_pattern(languages, "(0|-?[1-9]\\d*)\\.\\d+|-0\\.0*[1-9]\\d*"),
        language_pattern(languages, "-?[\\d.]{3,16}"));
    return language_choice(languages, integers, fractions);
}

Term language_exponent_forms(Languages *languages) {
    return language_pattern(
        languages, "-?([1-9](\\.\\d{1,14}|\\d{1,3})?|0\\.0{0,3}[1-9]\\d{0,3})[eE][-+]?\\d\\d?");
}
