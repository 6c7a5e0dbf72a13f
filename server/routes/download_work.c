#include "server/routes/download_work.h"

#include <errno.h>
#include <stdio.h>

#include "base/cancel.h"
#include "server/hub/hub.h"
#include "server/hub/remove.h"

static void work_on_file(void *context, const char *hash, uint64_t done_bytes,
                         uint64_t total_bytes) {
    DownloadWork *work = context;
    pthread_mutex_lock(&work->lock);
    DownloadFile *file = NULL, *files = BUFFER_ITEMS(&work->files, DownloadFile);
    for (size_t i = 0; !file && i < BUFFER_COUNT(&work->files, DownloadFile); i++) {
        if (strcmp(files[i].hash, hash) == 0) file = &files[i];
    }
    bool is_known = file && file->done_bytes == done_bytes;
    if (!is_known && (file || (file = buffer_extend(&work->files, sizeof *file)))) {
        *file = (DownloadFile){"", done_bytes, total_bytes, .has_news = true};
        snprintf(file->hash, sizeof file->hash, "%s", hash);
    }
    pthread_mutex_unlock(&work->lock);
}

// What the server's settings say about the files of its own model does not hold for this one.
static bool work_pull(DownloadWork *work) {
    Settings *settings = &work->settings;
    settings->hf_repo = work->name;
    settings->hf_file = settings->mmproj = NULL;
    settings->draft = (DraftSource){0};
    HubFetch fetch = {settings,
                      HUB_PULL,
                      {.on_file = work_on_file, .context = work},
                      .takes_companions = true,
                      .prefers_ollama = !work->is_hub_first};
    HubModel model = {0};
    bool ok = hub_run(fetch, &model, &work->error);
    hub_model_free(&model);
    return ok;
}

static void *work_run(void *context) {
    DownloadWork *work = context;
    cancel_watch(&work->is_cancelled);
    bool ok = work->kind == DOWNLOAD_REMOVE ? hub_remove(&work->settings, work->name, &work->error)
                                            : work_pull(work);
    if (ok) work->error.kind = ERROR_NONE;
    work->is_done = true;
    return NULL;
}

bool download_work_start(DownloadWork *work, Error *error) {
    work->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    errno = pthread_create(&work->thread, NULL, work_run, work);
    return !errno || error_errno(error, "cannot start a thread");
}

void download_work_take_news(DownloadWork *work, Buffer *news) {
    pthread_mutex_lock(&work->lock);
    DownloadFile *files = BUFFER_ITEMS(&work->files, DownloadFile);
    for (size_t i = 0; i < BUFFER_COUNT(&work->files, DownloadFile); i++) {
        if (files[i].has_news) buffer_append(news, &files[i], sizeof *files);
        files[i].has_news = false;
    }
    pthread_mutex_unlock(&work->lock);
}

void download_work_close(DownloadWork *work) {
    pthread_join(work->thread, NULL);
    pthread_mutex_destroy(&work->lock);
    buffer_free(&work->files);
}
