// Preloaded, it makes any Vulkan card seem discrete, and gives it the troubles that have a file in
// the folder VULKAN_TROUBLE names: "lost", "full" and "old". It adds a line to "submissions" for
// each.
#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <vulkan/vulkan.h>

#define REAL(name) ((PFN_##name)dlsym(dlopen("libvulkan.so.1", RTLD_LAZY), #name))

static const char *path_of(const char *name, char path[PATH_MAX]) {
    snprintf(path, PATH_MAX, "%s/%s", getenv("VULKAN_TROUBLE"), name);
    return path;
}

static bool is_asked(const char *name) {
    return !access(path_of(name, (char[PATH_MAX]){0}), F_OK);
}

void vkGetPhysicalDeviceProperties(VkPhysicalDevice device,
                                   VkPhysicalDeviceProperties *properties) {
    REAL(vkGetPhysicalDeviceProperties)(device, properties);
    properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

void vkGetPhysicalDeviceFeatures2(VkPhysicalDevice device, VkPhysicalDeviceFeatures2 *features) {
    REAL(vkGetPhysicalDeviceFeatures2)(device, features);
    if (is_asked("old")) features->features.shaderInt64 = false;
}

// Only memory on the card is asked for with flags.
VkResult vkAllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info,
                          const VkAllocationCallbacks *allocator, VkDeviceMemory *memory) {
    if (info->pNext && is_asked("full")) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    return REAL(vkAllocateMemory)(device, info, allocator, memory);
}

VkResult vkQueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *infos, VkFence fence) {
    if (is_asked("lost")) return VK_ERROR_DEVICE_LOST;
    FILE *log = fopen(path_of("submissions", (char[PATH_MAX]){0}), "a");
    if (log) fputc('\n', log), fclose(log);
    return REAL(vkQueueSubmit)(queue, count, infos, fence);
}
