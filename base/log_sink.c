#include "base/log_sink.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "base/wait.h"

// Another process may have made the descriptor non-blocking.
static bool write_parts(int descriptor, struct iovec *parts, int count) {
    while (count) {
        ssize_t size = writev(descriptor, parts, count);
        if (size < 0 && errno != EINTR && errno != EAGAIN) return false;
        if (size < 0) poll(&(struct pollfd){descriptor, POLLOUT}, 1, -1);
        size_t done = (size_t)MAX(size, 0);
        for (; count && done >= parts->iov_len; count--) done -= parts++->iov_len;
        if (count) *parts = (struct iovec){(char *)parts->iov_base + done, parts->iov_len - done};
    }
    return true;
}

// Line by line, so that a pipe which processes share keeps their lines whole.
static void sink_write_lines(LogSink *sink, Text lines) {
    while (lines.size) {
        size_t size = (size_t)((const char *)rawmemchr(lines.data, '\n') - lines.data) + 1;
        sink->dropped_count +=
            !write_parts(sink->descriptor, &(struct iovec){(void *)lines.data, size}, 1);
        lines = text_slice(lines, size, lines.size);
    }
}

static void *sink_thread(void *argument) {
    LogSink *sink = argument;
    pthread_setname_np(pthread_self(), "pagoda-log");
    for (;;) {
        pthread_mutex_lock(&sink->lock);
        sink->is_writing = false;
        pthread_cond_broadcast(&sink->changed);
        while (!sink->queue.size) pthread_cond_wait(&sink->changed, &sink->lock);
        Buffer lines = sink->queue;
        uint64_t unreported_count = sink->unreported_count;
        sink->queue = (Buffer){0};
        sink->unreported_count = 0;
        sink->is_writing = true;
        pthread_mutex_unlock(&sink->lock);
        if (unreported_count) sink->report_dropped(unreported_count);
        sink_write_lines(sink, buffer_text(&lines));
        buffer_free(&lines);
    }
    return NULL;
}

bool log_sink_start(LogSink *sink, void (*report_dropped)(uint64_t count), Error *error) {
    struct stat status;
    if (fstat(sink->descriptor, &status) || S_ISREG(status.st_mode)) return true;
    sigset_t all, before; // the thread takes no signal, not even SIGPIPE
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int cause = pthread_create(&thread, NULL, sink_thread, sink);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = cause;
    if (cause) return error_errno(error, "cannot start the log's thread");
    pthread_detach(thread);
    sink->report_dropped = report_dropped;
    return true;
}

static bool sink_queue(LogSink *sink, Text head, Text tail) {
    if (sink->queue.size >= LOG_QUEUE_BYTES) return false;
    char *room = buffer_extend(&sink->queue, head.size + tail.size + 1);
    sink->queue.failed = false; // what it held is still there
    if (!room) return false;
    *(char *)mempcpy(mempcpy(room, head.data, head.size), tail.data, tail.size) = '\n';
    pthread_cond_broadcast(&sink->changed);
    return true;
}

void log_sink_put(LogSink *sink, Text head, Text tail) {
    struct iovec parts[] = {
        {(void *)head.data, head.size}, {(void *)tail.data, tail.size}, {"\n", 1}};
    pthread_mutex_lock(&sink->lock);
    bool ok = sink->report_dropped ? sink_queue(sink, head, tail)
                                   : write_parts(sink->descriptor, parts, COUNT_OF(parts));
    sink->dropped_count += !ok;
    sink->unreported_count += !ok;
    pthread_mutex_unlock(&sink->lock);
}

void log_sink_flush(LogSink *sink, double seconds) {
    double end_seconds = clock_seconds() + seconds;
    pthread_mutex_lock(&sink->lock);
    while ((sink->queue.size || sink->is_writing) &&
           clock_wait(&sink->changed, &sink->lock, end_seconds - clock_seconds())) {
    }
    pthread_mutex_unlock(&sink->lock);
}
