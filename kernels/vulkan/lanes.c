// Lanes, on top of a card's one or two queues. A lane gathers command buffers and submits them
// together. Each starts by waiting for all before it, and ends by showing its writes to the host.
#include "kernels/vulkan/state.h"

#define NOT_SUBMITTED UINT64_MAX

typedef struct {
    VkCommandBuffer commands;
    uint64_t count; // of its queue's submissions, at which it is free again
} Transient;

bool lanes_open(GpuContext *context) {
    Vulkan *vulkan = context->vulkan;
    for (int i = 0; i < LANE_COUNT; i++) {
        int queue = i == COMPUTE_LANE ? COMPUTE_QUEUE : TRANSFER_QUEUE;
        VkCommandPoolCreateInfo info = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                        .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                        .queueFamilyIndex = vulkan->can.families[queue]};
        context->lanes[i].queue = &vulkan->queues[queue];
        if (!CALL(context, vkCreateCommandPool, vulkan->handle, &info, NULL,
                  &context->lanes[i].pool))
            return false;
    }
    VkQueryPoolCreateInfo info = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP, .queryCount = MOST_MARKS};
    return !vulkan->can.has_timestamps ||
           CALL(context, vkCreateQueryPool, vulkan->handle, &info, NULL, &context->timestamps);
}

void lanes_close(GpuContext *context) {
    for (Lane *lane = context->lanes; lane < context->lanes + LANE_COUNT; lane++) {
        vkDestroyCommandPool(context->vulkan->handle, lane->pool, NULL);
        buffer_free(&lane->pending);
        buffer_free(&lane->transient);
    }
    vkDestroyQueryPool(context->vulkan->handle, context->timestamps, NULL);
}

static void commands_wait(VkCommandBuffer commands, VkPipelineStageFlags before,
                          VkPipelineStageFlags after, VkAccessFlags accesses) {
    VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_MEMORY_WRITE_BIT,
                               accesses};
    vkCmdPipelineBarrier(commands, before, after, 0, 1, &barrier, 0, NULL, 0, NULL);
}

void commands_wait_for_shaders(VkCommandBuffer commands) {
    commands_wait(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                  VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                  VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
}

static VkCommandBuffer lane_allocate(GpuContext *context, const Lane *lane) {
    VkCommandBufferAllocateInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = lane->pool, .commandBufferCount = 1};
    VkCommandBuffer commands;
    return CALL(context, vkAllocateCommandBuffers, context->vulkan->handle, &info, &commands)
               ? commands
               : NULL;
}

static VkCommandBuffer lane_take_transient(GpuContext *context, Lane *lane) {
    uint64_t done_count;
    if (!CALL(context, vkGetSemaphoreCounterValue, context->vulkan->handle, lane->queue->timeline,
              &done_count))
        return NULL;
    for (size_t i = 0; i < BUFFER_COUNT(&lane->transient, Transient); i++) {
        Transient *transient = &BUFFER_ITEMS(&lane->transient, Transient)[i];
        if (transient->count > done_count) continue;
        transient->count = NOT_SUBMITTED;
        return transient->commands;
    }
    Transient added = {lane_allocate(context, lane), NOT_SUBMITTED};
    buffer_append(&lane->transient, &added, sizeof added);
    if (lane->transient.failed) vulkan_note(context, VK_ERROR_OUT_OF_HOST_MEMORY, "a lane");
    return added.commands;
}

VkCommandBuffer lane_begin(GpuContext *context, int index, bool is_kept) {
    if (vulkan_has_failed(context)) return NULL;
    Lane *lane = &context->lanes[index];
    VkCommandBuffer commands =
        is_kept ? lane_allocate(context, lane) : lane_take_transient(context, lane);
    VkCommandBufferBeginInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                     .flags = is_kept
                                                  ? VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
                                                  : VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    if (!commands || !CALL(context, vkBeginCommandBuffer, commands, &info)) return NULL;
    commands_wait(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                  VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT);
    return commands;
}

void lane_end(GpuContext *context, VkCommandBuffer commands) {
    commands_wait(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_HOST_BIT,
                  VK_ACCESS_HOST_READ_BIT);
    CALL(context, vkEndCommandBuffer, commands);
}

void lane_add(GpuContext *context, int index, VkCommandBuffer commands) {
    Buffer *pending = &context->lanes[index].pending;
    buffer_append(pending, &commands, sizeof(VkCommandBuffer));
    if (pending->failed) vulkan_note(context, VK_ERROR_OUT_OF_HOST_MEMORY, "a lane");
}

void lane_submit(GpuContext *context, int index) {
    Lane *lane = &context->lanes[index];
    if (!lane->pending.size || vulkan_has_failed(context)) return;
    pthread_mutex_lock(&context->vulkan->queue_lock);
    uint64_t count = lane->queue->submitted_count + 1;
    VkTimelineSemaphoreSubmitInfo timeline = {VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                              .signalSemaphoreValueCount = 1,
                                              .pSignalSemaphoreValues = &count};
    VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO,
                         &timeline,
                         .commandBufferCount =
                             (uint32_t)BUFFER_COUNT(&lane->pending, VkCommandBuffer),
                         .pCommandBuffers = BUFFER_ITEMS(&lane->pending, VkCommandBuffer),
                         .signalSemaphoreCount = 1,
                         .pSignalSemaphores = &lane->queue->timeline};
    if (CALL(context, vkQueueSubmit, lane->queue->handle, 1, &info, VK_NULL_HANDLE))
        lane->last_count = lane->queue->submitted_count = count;
    pthread_mutex_unlock(&context->vulkan->queue_lock);
    buffer_truncate(&lane->pending, 0);
    for (size_t i = 0; i < BUFFER_COUNT(&lane->transient, Transient); i++) {
        Transient *transient = &BUFFER_ITEMS(&lane->transient, Transient)[i];
        if (transient->count == NOT_SUBMITTED) transient->count = count;
    }
}

static void lane_wait(GpuContext *context, const Lane *lane, uint64_t count) {
    VkSemaphoreWaitInfo info = {VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, .semaphoreCount = 1,
                                .pSemaphores = &lane->queue->timeline, .pValues = &count};
    if (count) CALL(context, vkWaitSemaphores, context->vulkan->handle, &info, UINT64_MAX);
}

void vulkan_finish(GpuContext *context, int lane) {
    lane_submit(context, lane);
    lane_wait(context, &context->lanes[lane], context->lanes[lane].last_count);
}

void vulkan_mark(GpuContext *context, int mark) {
    VkCommandBuffer commands =
        context->timestamps ? lane_begin(context, COMPUTE_LANE, false) : NULL;
    if (commands) {
        vkCmdResetQueryPool(commands, context->timestamps, (uint32_t)mark, 1);
        vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, context->timestamps,
                            (uint32_t)mark);
        lane_end(context, commands);
        lane_add(context, COMPUTE_LANE, commands);
    }
    lane_submit(context, COMPUTE_LANE);
    context->marks[mark] = context->lanes[COMPUTE_LANE].last_count;
}

void vulkan_wait(GpuContext *context, int mark) {
    lane_wait(context, &context->lanes[COMPUTE_LANE], context->marks[mark]);
}

static uint64_t mark_ticks(GpuContext *context, int mark) {
    uint64_t ticks = 0;
    if (context->timestamps && !vulkan_has_failed(context)) {
        CALL(context, vkGetQueryPoolResults, context->vulkan->handle, context->timestamps,
             (uint32_t)mark, 1, sizeof ticks, &ticks, sizeof ticks,
             VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
    }
    return ticks;
}

// A counter may have as few as 36 bits, and wrap.
double vulkan_seconds_between(GpuContext *context, int first_mark, int second_mark) {
    uint64_t ticks =
        (mark_ticks(context, second_mark) - mark_ticks(context, first_mark)) % (UINT64_C(1) << 36);
    return (double)ticks * context->vulkan->can.properties.limits.timestampPeriod * 1e-9;
}
