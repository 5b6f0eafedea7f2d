/* Stands in for CUDA's driver. Its addresses are made up, so that the host's memory stays flat. */
#include <stddef.h>

typedef unsigned long long Address;

static _Atomic Address next = 0x7000000000, live_blocks;

__attribute__((noipa)) static int take(Address *block, size_t size) {
    *block = next += size + 255 & ~255ull;
    live_blocks++;
    return 0;
}

__attribute__((noipa)) static int give_back(Address block) {
    live_blocks -= block != 0;
    return 0;
}

#define EXPORT __attribute__((noipa)) int

EXPORT cuMemAlloc_v2(Address *block, size_t size) { return take(block, size); }
EXPORT cuMemAllocManaged(Address *block, size_t size, unsigned flags) { return take(block, size); }
EXPORT cuMemAllocAsync(Address *block, size_t size, void *stream) { return take(block, size); }
EXPORT cuMemAllocAsync_ptsz(Address *block, size_t size, void *stream) { return take(block, size); }
EXPORT cuMemHostAlloc(Address *block, size_t size, unsigned flags) { return take(block, size); }
EXPORT cuMemAllocHost_v2(Address *block, size_t size) { return take(block, size); }

EXPORT cuMemAllocPitch_v2(Address *block, size_t *pitch, size_t width, size_t height, unsigned item) {
    return take(block, (*pitch = width) * height);
}

EXPORT cuMemAllocFromPoolAsync(Address *block, size_t size, void *pool, void *stream) {
    return take(block, size);
}

EXPORT cuMemAllocFromPoolAsync_ptsz(Address *block, size_t size, void *pool, void *stream) {
    return take(block, size);
}

EXPORT cuMemFree_v2(Address block) { return give_back(block); }
EXPORT cuMemFreeAsync(Address block, void *stream) { return give_back(block); }
EXPORT cuMemFreeAsync_ptsz(Address block, void *stream) { return give_back(block); }
EXPORT cuMemFreeHost(Address block) { return give_back(block); }
