// A body of the type multipart/form-data, with one file. The file stays where it is, and the other
// fields become a JSON object, so that they are read and refused like those of any other body.
//
// A form's owner frees its bytes. One thread at a time.
#pragma once

#include "server/api/api.h"

enum {
    FORM_MAX_PARTS = 1024,
    FORM_MAX_TEXT_BYTES = 256 << 10, // of all but the file's contents
    FORM_MAX_BOUNDARY_BYTES = 200,   // the standard has 70, which not all clients know
};

// What ends each part: a line break, two hyphens and the header's boundary.
typedef struct {
    char mark[4 + FORM_MAX_BOUNDARY_BYTES + 1];
} FormBoundary;

typedef struct {
    FormBoundary boundary;
    Buffer bytes;
    Text file; // the contents of the field "file", once it is read
} Form;

// `content_type` is the header's value, or NULL.
bool form_read_boundary(const char *content_type, FormBoundary *boundary, ApiError *error);
// Sets `file`, and prints the other fields to `json`, which stays empty after a failure.
//
// Values are strings, but for those of fields that take a number or a truth value. A field that is
// named like "include[]" or "include[0]", or comes more than once, is an array. An empty one is
// left out. This searches the whole file, so it is not for an event loop.
bool form_read(Form *form, Buffer *json, ApiError *error);
