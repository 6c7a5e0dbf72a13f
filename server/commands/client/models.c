#include "server/commands/client/models.h"

#include <math.h>
#include <stdlib.h>

#include "base/common.h"
#include "base/log.h"
#include "config/catalog.h"
#include "server/commands/client/running_server.h"
#include "server/commands/client/screen.h"
#include "server/hub/progress.h"

enum { MINUTE = 60, HOUR = 60 * MINUTE, DAY = 24 * HOUR, YEAR = 365 * DAY };

// ---- Cells ----

// Such as "3 days ago", or "in 4 minutes". Ollama's API says "never" with a time centuries away.
static void table_add_time(Table *table, time_t moment) {
    static const struct {
        const char *name;
        int seconds;
    } UNITS[] = {{"year", YEAR}, {"month", 30 * DAY}, {"week", 7 * DAY}, {"day", DAY},
                 {"hour", HOUR}, {"minute", MINUTE},  {"second", 1}};
    double ahead_seconds = difftime(moment, time(NULL)), seconds = fabs(ahead_seconds);
    size_t unit = 0;
    while (unit + 1 < COUNT_OF(UNITS) && seconds < UNITS[unit].seconds) unit++;
    double count = floor(seconds / UNITS[unit].seconds);
    if (moment <= 0 || ahead_seconds > 100.0 * YEAR) {
        table_add(table, "%s", moment <= 0 ? "-" : "forever");
    } else {
        table_add(table, "%s%.0f %s%s%s", ahead_seconds > 0 ? "in " : "", count, UNITS[unit].name,
                  count == 1 ? "" : "s", ahead_seconds > 0 ? "" : " ago");
    }
}

// Of a time as RFC 3339 writes it. 0 for anything else.
static time_t time_in(const Json *object, const char *key) {
    struct tm parts = {0};
    const char *rest = strptime(json_text(json_get(object, key)).data, "%FT%T", &parts);
    if (!rest || !strptime(rest + strspn(rest, ".0123456789"), "%z", &parts)) return 0;
    long offset_seconds = parts.tm_gmtoff;
    return timegm(&parts) - offset_seconds;
}

static uint64_t count_in(const Json *object, const char *key) {
    int64_t count;
    return json_integer(json_get(object, key), &count) && count > 0 ? (uint64_t)count : 0;
}

// ---- A server's lists ----

static void table_add_available(Table *table, const Json *model) {
    table_add_time(table, time_in(model, "modified_at"));
}

static void table_add_loaded(Table *table, const Json *model) {
    double share = (double)count_in(model, "size_vram") / (double)MAX(count_in(model, "size"), 1);
    if (share > 0 && share < 1) {
        table_add(table, "%.0f%%/%.0f%% CPU/GPU", 100 - round(100 * share), round(100 * share));
    } else {
        table_add(table, "100%% %s", share > 0 ? "GPU" : "CPU");
    }
    table_add(table, "%.0f", (double)count_in(model, "context_length"));
    table_add_time(table, time_in(model, "expires_at"));
}

// Each row has the name, the size and what `add_cells` adds.
static bool print_server_list(const Settings *settings, const char *path, const char *heads,
                              void (*add_cells)(Table *, const Json *), Error *error) {
    Connection connection;
    const Json *reply = NULL;
    bool ok = running_server_open(&connection, settings, error) &&
              connection_ask(&connection, (Transfer){path}, NULL, &reply, error);
    if (ok) {
        Table table = table_start(heads);
        const Json *models = json_get(reply, "models");
        for (size_t i = 0; models && i < models->count; i++) {
            const Json *model = &models->items[i];
            table_add(&table, "%s", json_text(json_get(model, "name")).data);
            table_add(&table, "%s", hub_size_text(count_in(model, "size")).text);
            add_cells(&table, model);
        }
        ok = table_print(&table, error);
    }
    connection_close(&connection);
    return ok;
}

bool ps_run(const Settings *settings, Error *error) {
    return print_server_list(settings, "/api/ps", "NAME SIZE PROCESSOR CONTEXT UNTIL",
                             table_add_loaded, error);
}

// ---- What is downloaded ----

static int compare_newest_first(const void *first, const void *second) {
    const CatalogEntry *a = *(const CatalogEntry *const *)first;
    const CatalogEntry *b = *(const CatalogEntry *const *)second;
    return (a->modified < b->modified) - (a->modified > b->modified) ?: strcmp(a->name, b->name);
}

static const char *origin_name(ModelOrigin origin) {
    return origin == ORIGIN_OLLAMA          ? "Ollama's store"
           : origin == ORIGIN_OLLAMA_PULLED ? "pagoda's store"
           : origin == ORIGIN_LLAMA_CACHE   ? "llama.cpp's cache"
                                            : "Hugging Face cache";
}

bool list_run(const Settings *settings, Error *error) {
    if (settings->url)
        return print_server_list(settings, "/api/tags", "NAME SIZE MODIFIED", table_add_available,
                                 error);
    Settings of_downloads = *settings;
    of_downloads.serves_downloads = true;
    Catalog *catalog = catalog_load(&of_downloads, error);
    if (!catalog) return false;
    const CatalogEntry *entries[CATALOG_MAX_ENTRIES];
    for (size_t i = 0; i < catalog->model_count; i++) entries[i] = &catalog->entries[i];
    qsort(entries, catalog->model_count, sizeof(const CatalogEntry *), compare_newest_first);
    Table table = table_start("NAME SIZE MODIFIED WHERE");
    for (size_t i = 0; i < catalog->model_count; i++) {
        table_add(&table, "%s", entries[i]->name);
        table_add(&table, "%s", hub_size_text(entries[i]->size_bytes).text);
        table_add_time(&table, (time_t)entries[i]->modified);
        table_add(&table, "%s", origin_name(entries[i]->origin));
    }
    if (!catalog->model_count) log_info("no model is downloaded yet; `pagoda pull MODEL` gets one");
    catalog_release(catalog);
    return table_print(&table, error);
}

// ---- Unloading ----

bool stop_run(const Settings *settings, Error *error) {
    Connection connection;
    bool ok = running_server_open(&connection, settings, error);
    for (int i = 0; ok && i < settings->operand_count; i++) {
        const char *name = settings->operands[i];
        ok = connection_ask(&connection, (Transfer){"/models/unload"}, connection_name_model(name),
                            NULL, error) ||
             error_prefix(error, "cannot stop %s", name);
    }
    connection_close(&connection);
    return ok;
}
