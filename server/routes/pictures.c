#include "server/routes/pictures.h"

#include "base/cancel.h"
#include "server/api/picture_sources.h"

// Shorter strings count as text. A key is looked for no further back than its own size and some
// blanks.
enum { LEAST_PICTURE_BYTES = 4096, KEY_REACH = 256 };

// Whether the JSON that ends with `before` goes on with the value of a key that pictures have, or
// with the first item of Ollama's or llama-server's list.
static bool awaits_picture(Text before) {
    before = text_trim(text_slice(before, before.size - MIN(before.size, KEY_REACH), before.size));
    if (text_ends_with(before, TEXT("[")))
        before = text_trim(text_slice(before, 0, before.size - 1));
    if (!text_ends_with(before, TEXT(":"))) return false;
    before = text_trim(text_slice(before, 0, before.size - 1));
    return text_ends_with(before, TEXT("url\"")) || text_ends_with(before, TEXT("\"data\"")) ||
           text_ends_with(before, TEXT("\"images\"")) ||
           text_ends_with(before, TEXT("\"multimodal_data\""));
}

// It goes by windows, so that a body of many short strings costs no more than one of few.
size_t pictures_count_bytes(Text body) {
    size_t sum = 0, listed_end = 0;
    for (size_t at = 0; at + LEAST_PICTURE_BYTES < body.size; at += LEAST_PICTURE_BYTES) {
        if (memchr(body.data + at, '"', LEAST_PICTURE_BYTES)) continue;
        const char *open = memrchr(body.data, '"', at),
                   *close = memchr(body.data + at, '"', body.size - at);
        if (!close) break;
        size_t start = open ? (size_t)(open - body.data) : 0;
        at = (size_t)(close - body.data);
        bool is_next_item = listed_end && start - listed_end < KEY_REACH &&
                            text_is(text_trim(text_slice(body, listed_end, start)), ",");
        if (!is_next_item && !awaits_picture(text_slice(body, 0, start))) continue;
        sum += at - start;
        listed_end = at + 1;
    }
    return sum;
}

static bool refuse_picture(Call *call, const ListedPicture *listed, const Error *cause) {
    Error error = *cause;
    if (cause->kind != ERROR_MEMORY)
        error_set(&error, cause->kind, "the picture at '%s' %s", listed->field, cause->message);
    return api_error_from(&call->error, &error, listed->field);
}

static bool load_picture(Call *call, ListedPicture *listed, double deadline_seconds,
                         size_t *total_bytes, Arena *scratch) {
    const Settings *settings = &call->catalog->settings;
    PictureSources sources = {settings->media_hosts, settings->media_path};
    if (picture_source_is_outside(listed->address) && !call_has_reached(call, LANE_FETCH))
        return false;
    Buffer file = {0};
    Error cause;
    bool ok = cancel_check(&cause) &&
              picture_source_read(&sources, listed->address, deadline_seconds, &file, &cause);
    Text bytes = buffer_text(&file);
    ok =
        ok &&
        ((*total_bytes += bytes.size) <= HTTP_MAX_BODY_BYTES ||
         error_set(&cause, ERROR_INVALID, "takes the request's pictures past the limit of %d bytes",
                   HTTP_MAX_BODY_BYTES)) &&
        (arena_keep(scratch, &bytes) || error_memory(&cause)) &&
        picture_open(&listed->picture, bytes, &cause);
    buffer_free(&file);
    return ok || refuse_picture(call, listed, &cause);
}

bool pictures_load(Call *call, Query *query, Arena *scratch) {
    PictureList *list = &query->pictures;
    // Escapes, such as those of line breaks, make a picture's string a little longer in the body.
    if (call->body.size > CALL_MAX_TEXT_BYTES + list->spelled_bytes + list->spelled_bytes / 16)
        return call_refuse_size(call);
    double deadline_seconds = clock_seconds() + FETCH_SECONDS;
    size_t total_bytes = 0;
    for (size_t i = 0; i < list->count; i++) {
        if (!load_picture(call, &list->items[i], deadline_seconds, &total_bytes, scratch))
            return false;
    }
    return true;
}

bool pictures_check(Call *call, const Query *query, size_t prompt_size) {
    Engine *engine = call->model->engine;
    if (query->count_only || prompt_size > (size_t)engine_info(engine)->context_size) return true;
    for (size_t i = 0; i < query->pictures.count; i++) {
        const ListedPicture *listed = &query->pictures.items[i];
        if (engine_knows_picture(engine, &query->request, &listed->picture)) continue;
        if (!call_has_reached(call, LANE_MEDIA)) return false;
        Error cause;
        if (!cancel_check(&cause) ||
            !engine_check_picture(engine, &query->request, &listed->picture, &cause))
            return refuse_picture(call, listed, &cause);
    }
    return true;
}
