// Where the log's lines go: a file, a pipe, a socket or a terminal. Any thread may call it.
//
// A line is written at once, until the sink is started. From then on, lines for anything that can
// wait for a reader go through a queue to a thread of the sink's own.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/buffer.h"

// A line that finds so much in the queue is dropped.
enum { LOG_QUEUE_BYTES = 1 << 20 };

typedef struct {
    int descriptor;
    pthread_mutex_t lock; // for what follows
    pthread_cond_t changed;
    void (*report_dropped)(uint64_t count); // set once the thread runs
    Buffer queue;
    bool is_writing;
    uint64_t unreported_count; // of the dropped lines
    _Atomic uint64_t dropped_count;
} LogSink;

#define LOG_SINK(descriptor)                                                                       \
    { descriptor, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER }

// The thread calls `report_dropped` when the reader is back. The sink has to last for good.
bool log_sink_start(LogSink *sink, void (*report_dropped)(uint64_t count), Error *error);
// Adds the two texts and a newline, as one line.
void log_sink_put(LogSink *sink, Text head, Text tail);
// Waits until the queue is written, but no longer than this.
void log_sink_flush(LogSink *sink, double seconds);
