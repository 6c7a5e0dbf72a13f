// The one error type. A function that can fail returns false and fills an Error that its caller
// owns: a kind, for programs, and one sentence that names the cause, for people.
#pragma once

#include <stdbool.h>

typedef enum {
    ERROR_NONE,
    ERROR_INVALID,      // the input is malformed or out of range
    ERROR_UNSUPPORTED,  // the input is well formed, but pagoda cannot do it
    ERROR_NOT_FOUND,    // a file, model or route does not exist
    ERROR_CONTEXT_FULL, // a prompt does not fit the context
    ERROR_UNAVAILABLE,  // it cannot be done now, but a later try may work
    ERROR_MEMORY,       // an allocation failed
    ERROR_SYSTEM,       // the operating system or the network failed
    ERROR_DEVICE,       // a GPU or its driver failed
} ErrorKind;

typedef struct {
    ErrorKind kind;
    char message[512]; // starts in lower case and has no final stop, so that it can be prefixed
} Error;

// These return false, so that a failing function can end with `return error_set(...)`.
bool error_set(Error *error, ErrorKind kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
bool error_memory(Error *error);
// Appends ": " and the text of errno.
bool error_errno(Error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Puts context and ": " before the message of an error that is already set.
bool error_prefix(Error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

// The analyzer reads one file at a time, and has to be told what the calls above return.
#if defined(__clang_analyzer__) && !defined(ERROR_IMPLEMENTATION)
#define error_set(...) (error_set(__VA_ARGS__) && false)
#define error_memory(...) (error_memory(__VA_ARGS__) && false)
#define error_errno(...) (error_errno(__VA_ARGS__) && false)
#define error_prefix(...) (error_prefix(__VA_ARGS__) && false)
#endif
