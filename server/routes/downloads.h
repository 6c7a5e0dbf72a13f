// The routes that pull and delete models. The catalog has changed by the time that one of them says
// so. A stop cancels them, and waits only for their threads to notice. For the loop's thread.
#pragma once

#include "server/routes/routes.h"

// Ollama's POST /api/pull and DELETE /api/delete. A pull ends if its client leaves.
void downloads_pull(const Routes *routes, Exchange *exchange);
void downloads_delete(const Routes *routes, Exchange *exchange);

// llama-server's POST /models, which replies once the download has begun, and DELETE /models.
void downloads_add_model(const Routes *routes, Exchange *exchange);
void downloads_remove_model(const Routes *routes, Exchange *exchange);
// POST /models/unload, which also cancels such a download.
void downloads_unload(const Routes *routes, Exchange *exchange);
