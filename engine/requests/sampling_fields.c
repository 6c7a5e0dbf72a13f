#include "engine/requests/sampling_fields.h"

#include "base/common.h"

#define FIELD(id, type, member, minimum, maximum, flag, help, ...)                                 \
    {type, offsetof(Request, member), minimum, maximum, __VA_ARGS__},
const SamplingField SAMPLING_FIELDS[SAMPLING_FIELD_COUNT] = {SAMPLING_FIELD_TABLE(FIELD)};

#define IS_FLOAT(member) __builtin_types_compatible_p(typeof((Request){0}.member), float)
#define CHECK_TYPE(id, type, member, ...)                                                          \
    _Static_assert(IS_FLOAT(member) == ((type) == SAMPLING_REAL), #member " has another type");
SAMPLING_FIELD_TABLE(CHECK_TYPE)

void sampling_field_set(const SamplingField *field, Request *request, double value) {
    void *member = (char *)request + field->offset;
    if (field->type == SAMPLING_REAL) {
        *(float *)member = (float)value;
        return;
    }
    int count = (int)value;
    *(int *)member = field->type == SAMPLING_COUNT ? count : MAX(count, 0);
    if (field->type == SAMPLING_WINDOW && !count) request->penalties.repetition = 1;
}

double sampling_field_get(const SamplingField *field, const Request *request) {
    const void *member = (const char *)request + field->offset;
    if (field->type == SAMPLING_REAL) return *(const float *)member;
    int count = *(const int *)member;
    return field->type == SAMPLING_WINDOW && !count ? -1 : count;
}

bool sampling_fields_check(const Request *request, Error *error) {
    for (int i = 0; i < SAMPLING_FIELD_COUNT; i++) {
        const SamplingField *field = &SAMPLING_FIELDS[i];
        // As floats, since the float nearest to 0.01 is below the double.
        float value = (float)sampling_field_get(field, request);
        if (value == 0 || (value >= (float)field->minimum && value <= (float)field->maximum))
            continue;
        return error_set(error, ERROR_INVALID, "%s must be from %g to %g", field->name,
                         field->minimum, field->maximum);
    }
    return true;
}
