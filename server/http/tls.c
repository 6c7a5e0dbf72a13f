#include "server/http/tls.h"

enum { MAX_PEM_BYTES = 1 << 20 };

// The TLS library would refuse a wrong file too, but without saying which of the two it is.
static bool tls_read_pem(Buffer *pem, const char *path, const char *mark, const char *what,
                         Error *error) {
    if (!buffer_read_file(pem, path, MAX_PEM_BYTES, error)) return false;
    return strstr(buffer_text(pem).data, mark) ||
           error_set(error, ERROR_INVALID, "%s holds no %s in PEM form", path, what);
}

bool tls_read(TlsFiles *files, const char *certificate_path, const char *private_key_path,
              Error *error) {
    if (!certificate_path && !private_key_path) return true;
    if (!certificate_path || !private_key_path)
        return error_set(error, ERROR_INVALID,
                         "HTTPS needs both --ssl-cert-file and --ssl-key-file");
    if (!tls_read_pem(&files->certificate, certificate_path, "CERTIFICATE-----", "certificate",
                      error) ||
        !tls_read_pem(&files->private_key, private_key_path, "PRIVATE KEY-----", "private key",
                      error))
        return false;
    const char *key = files->private_key.data;
    return !(strstr(key, "BEGIN ENCRYPTED") || strstr(key, ",ENCRYPTED")) ||
           error_set(error, ERROR_UNSUPPORTED, "%s needs a passphrase; give a key without one",
                     private_key_path);
}

void tls_free(TlsFiles *files) {
    buffer_free(&files->certificate);
    buffer_free(&files->private_key);
}
