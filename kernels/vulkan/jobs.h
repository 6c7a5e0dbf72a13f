// What the files that turn launches into jobs share.
#pragma once

#include "kernels/vulkan/state.h"

enum { FLOAT_WORK = 4 }; // a multiply-add in floats takes as long as so many in bytes

#define JOB(push, ...) job_with((Job){__VA_ARGS__}, &(push), sizeof(push))

static inline Job job_with(Job job, const void *push, size_t size_bytes) {
    memcpy(job.push, push, size_bytes);
    return job;
}

static inline Dispatch dispatch_of(const GpuLaunch *launch) {
    return (Dispatch){launch->arguments.step, launch->arguments.selected};
}

static inline CacheShape shape_of(const GpuCache *cache) {
    const CacheLayer *layer = &cache->layer;
    return (CacheShape){
        (int32_t)cache->page_offset, layer->group | MIN(group_reach(&cache->group), REACH_ALL) << 8,
        cache->group.window,         layer->head_count,
        layer->kv_head_count,        layer->head_size,
        cache_bits(layer->key_type), cache_bits(layer->value_type)};
}

PipelineKey with_matrices(PipelineKey key, const Abilities *can, MatrixShape shape,
                          int thread_count);

Job recurrence_job(const GpuLaunch *launch);
Job store_job(const GpuLaunch *launch);
Job attention_job(const GpuContext *context, const GpuLaunch *launch, GpuLoad load);
Job scores_job(const GpuLaunch *launch);
