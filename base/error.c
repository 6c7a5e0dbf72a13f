#define ERROR_IMPLEMENTATION
#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void error_format(Error *error, const char *tail, const char *format, va_list arguments) {
    char *message = error->message;
    vsnprintf(message, sizeof error->message, format, arguments);
    if (tail) {
        size_t size = strlen(message);
        snprintf(message + size, sizeof error->message - size, ": %s", tail);
    }
}

bool error_set(Error *error, ErrorKind kind, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error->kind = kind;
    error_format(error, NULL, format, arguments);
    va_end(arguments);
    return false;
}

bool error_memory(Error *error) {
    return error_set(error, ERROR_MEMORY, "out of memory");
}

bool error_errno(Error *error, const char *format, ...) {
    char reason[128];
    error->kind = errno == ENOENT ? ERROR_NOT_FOUND : errno == ENOMEM ? ERROR_MEMORY : ERROR_SYSTEM;
    const char *tail = strerror_r(errno, reason, sizeof reason);
    va_list arguments;
    va_start(arguments, format);
    error_format(error, tail, format, arguments);
    va_end(arguments);
    return false;
}

bool error_prefix(Error *error, const char *format, ...) {
    Error cause = *error;
    va_list arguments;
    va_start(arguments, format);
    error_format(error, cause.message, format, arguments);
    va_end(arguments);
    return false;
}
