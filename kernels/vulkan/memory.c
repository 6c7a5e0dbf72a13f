// Buffers, and copies between them. Shaders reach a buffer by its address, so none is bound, and
// the limit on a bound range does not apply.
#include <stdlib.h>

#include "kernels/vulkan/state.h"

enum {
    ON_CARD = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    MAPPABLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    CACHED = VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
};

// The largest that is the card's own.
static uint32_t card_heap(const Abilities *can) {
    const VkMemoryHeap *heaps = can->memory.memoryHeaps;
    uint32_t best = 0;
    for (uint32_t i = 1; i < can->memory.memoryHeapCount; i++) {
        if (!(heaps[i].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT)) continue;
        if (!(heaps[best].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) ||
            heaps[i].size > heaps[best].size)
            best = i;
    }
    return best;
}

uint64_t vulkan_free_bytes(GpuContext *context) {
    const Abilities *can = &context->vulkan->can;
    uint32_t heap = card_heap(can);
    uint64_t total_bytes = can->memory.memoryHeaps[heap].size,
             used_bytes = context->vulkan->used_bytes;
    if (can->has_budget) {
        VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
        VkPhysicalDeviceMemoryProperties2 properties = {
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2, &budget};
        vkGetPhysicalDeviceMemoryProperties2(can->physical, &properties);
        total_bytes = budget.heapBudget[heap], used_bytes = budget.heapUsage[heap];
    }
    return total_bytes - MIN(used_bytes, total_bytes);
}

// The first of the `allowed` types with all `needed` flags, preferring one with the `liked` too; or
// -1.
static int memory_type(const Abilities *can, uint32_t allowed, unsigned needed, unsigned liked) {
    for (int round = 0; round < 2; round++, liked = 0) {
        for (uint32_t i = 0; i < can->memory.memoryTypeCount; i++) {
            const VkMemoryType *type = &can->memory.memoryTypes[i];
            if (allowed >> i & 1 && (type->propertyFlags & (needed | liked)) == (needed | liked) &&
                (needed != ON_CARD || type->heapIndex == card_heap(can)))
                return (int)i;
        }
    }
    return -1;
}

static VkResult block_create(const Vulkan *vulkan, Block *block, bool is_on_card) {
    const Abilities *can = &vulkan->can;
    bool is_shared = can->families[COMPUTE_QUEUE] != can->families[TRANSFER_QUEUE];
    VkBufferCreateInfo buffer = {
        VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = block->size_bytes,
        .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                 (is_on_card ? VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                   VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
                             : 0),
        .sharingMode = is_shared ? VK_SHARING_MODE_CONCURRENT : VK_SHARING_MODE_EXCLUSIVE,
        .queueFamilyIndexCount = QUEUE_COUNT,
        .pQueueFamilyIndices = can->families};
    VkResult result = vkCreateBuffer(vulkan->handle, &buffer, NULL, &block->buffer);
    if (result) return result;

    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(vulkan->handle, block->buffer, &needs);
    int type = is_on_card ? memory_type(can, needs.memoryTypeBits, ON_CARD,
                                        can->maps_memory ? MAPPABLE : 0)
                          : memory_type(can, needs.memoryTypeBits, MAPPABLE, CACHED);
    if (type < 0) return VK_ERROR_FEATURE_NOT_PRESENT;
    VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                       .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo memory = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                   is_on_card ? &flags : NULL, needs.size, (uint32_t)type};
    result = vkAllocateMemory(vulkan->handle, &memory, NULL, &block->memory)
                 ?: vkBindBufferMemory(vulkan->handle, block->buffer, block->memory, 0);
    if (result) return result;

    VkBufferDeviceAddressInfo address = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                         .buffer = block->buffer};
    if (is_on_card) block->address = vkGetBufferDeviceAddress(vulkan->handle, &address);
    block->is_cached = can->memory.memoryTypes[type].propertyFlags & CACHED;
    bool is_mappable = (can->memory.memoryTypes[type].propertyFlags & MAPPABLE) == MAPPABLE;
    if (is_on_card && !(can->maps_memory && is_mappable)) return VK_SUCCESS;
    return vkMapMemory(vulkan->handle, block->memory, 0, VK_WHOLE_SIZE, 0, (void **)&block->mapped);
}

static void block_destroy(const Vulkan *vulkan, Block *block) {
    vkDestroyBuffer(vulkan->handle, block->buffer, NULL);
    vkFreeMemory(vulkan->handle, block->memory, NULL);
    free(block);
}

// Drivers would rather move a card's memory to the host than refuse, which is many times slower.
static Block *block_allocate(GpuContext *context, size_t size_bytes, bool is_on_card) {
    if (is_on_card && size_bytes > vulkan_free_bytes(context)) return NULL;
    Block *block = calloc(1, sizeof *block);
    if (!block) return NULL;
    block->size_bytes = size_bytes;
    VkResult result = block_create(context->vulkan, block, is_on_card);
    if (result) {
        if (result != VK_ERROR_OUT_OF_DEVICE_MEMORY && result != VK_ERROR_OUT_OF_HOST_MEMORY)
            vulkan_note(context, result, "allocating");
        block_destroy(context->vulkan, block);
        return NULL;
    }
    if (is_on_card) context->vulkan->used_bytes += size_bytes;
    pthread_mutex_lock(&context->lock);
    LIST_INSERT_HEAD(&context->blocks, block, link);
    pthread_mutex_unlock(&context->lock);
    return block;
}

GpuAddress vulkan_allocate(GpuContext *context, size_t size_bytes) {
    Block *block = block_allocate(context, size_bytes, true);
    return block ? block->address : 0;
}

void *vulkan_allocate_pinned(GpuContext *context, size_t size_bytes) {
    Block *block = block_allocate(context, size_bytes, false);
    return block ? block->mapped : NULL;
}

typedef struct {
    Block *block;
    size_t offset;
} Place;

// Of an address on the card, or of a pointer into pinned memory.
static Place place_of(GpuContext *context, uint64_t address, bool is_on_card) {
    pthread_mutex_lock(&context->lock);
    Place place = {LIST_FIRST(&context->blocks)};
    for (;; place.block = LIST_NEXT(place.block, link)) {
        place.offset =
            address - (is_on_card ? place.block->address : (uintptr_t)place.block->mapped);
        if (is_on_card == (place.block->address != 0) && place.offset < place.block->size_bytes)
            break;
    }
    pthread_mutex_unlock(&context->lock);
    return place;
}

static void block_release(GpuContext *context, Block *block) {
    pthread_mutex_lock(&context->lock);
    LIST_REMOVE(block, link);
    pthread_mutex_unlock(&context->lock);
    if (block->address) context->vulkan->used_bytes -= block->size_bytes;
    block_destroy(context->vulkan, block);
}

void vulkan_release(GpuContext *context, GpuAddress address) {
    block_release(context, place_of(context, address, true).block);
}

void vulkan_release_pinned(GpuContext *context, void *memory) {
    block_release(context, place_of(context, (uintptr_t)memory, false).block);
}

// Memory that an integrated card shares with the host is simply copied, where no step has to come
// first.
static void vulkan_copy(GpuContext *context, int lane, Place to, Place from, size_t size_bytes) {
    bool is_quick_to_read = from.block->is_cached || !from.block->address;
    if (lane != COMPUTE_LANE && to.block->mapped && from.block->mapped && is_quick_to_read) {
        memcpy(to.block->mapped + to.offset, from.block->mapped + from.offset, size_bytes);
        return;
    }
    VkCommandBuffer commands = lane_begin(context, lane, false);
    if (!commands) return;
    vkCmdCopyBuffer(commands, from.block->buffer, to.block->buffer, 1,
                    &(VkBufferCopy){from.offset, to.offset, size_bytes});
    lane_end(context, commands);
    lane_add(context, lane, commands);
    enum { LONG_COPY_BYTES = 16 << 20 }; // has a submission of its own, for the watchdog's sake
    if (lane != COMPUTE_LANE || size_bytes > LONG_COPY_BYTES) lane_submit(context, lane);
}

void vulkan_copy_to(GpuContext *context, int lane, GpuAddress to, const void *pinned, size_t size) {
    vulkan_copy(context, lane, place_of(context, to, true),
                place_of(context, (uintptr_t)pinned, false), size);
}

void vulkan_copy_from(GpuContext *context, int lane, void *pinned, GpuAddress from, size_t size) {
    vulkan_copy(context, lane, place_of(context, (uintptr_t)pinned, false),
                place_of(context, from, true), size);
}
