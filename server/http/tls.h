// Reads the two PEM files that HTTPS needs. Any thread may call it.
#pragma once

#include "base/buffer.h"

// Start from zeroes.
typedef struct {
    Buffer certificate, private_key;
} TlsFiles;

// Reads nothing if both paths are NULL. Call tls_free afterwards, also on failure.
bool tls_read(TlsFiles *files, const char *certificate_path, const char *private_key_path,
              Error *error);
void tls_free(TlsFiles *files);
