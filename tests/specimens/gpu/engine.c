/* The library under suspicion. Each export keeps 64 KiB a call, unless MEND is set. */
#include <stdlib.h>

#include "cuda.h"

enum { BYTES = 65536 };

#define RELEASE(call) if (getenv("MEND")) call

void engine_device(void) {
    Address block;
    if (!cuMemAlloc_v2(&block, BYTES)) RELEASE(cuMemFree_v2(block));
}

void engine_managed(void) {
    Address block;
    if (!cuMemAllocManaged(&block, BYTES, 1)) RELEASE(cuMemFree_v2(block));
}

void engine_pitched(void) {
    Address block;
    size_t pitch;
    if (!cuMemAllocPitch_v2(&block, &pitch, 512, BYTES / 512, 4)) RELEASE(cuMemFree_v2(block));
}

void engine_async(void) {
    Address block;
    if (!cuMemAllocAsync(&block, BYTES, NULL)) RELEASE(cuMemFreeAsync(block, NULL));
}

void engine_per_thread(void) {
    Address block;
    if (!cuMemAllocAsync_ptsz(&block, BYTES, NULL)) RELEASE(cuMemFreeAsync_ptsz(block, NULL));
}

void engine_pinned(void) {
    Address block;
    if (!cuMemHostAlloc(&block, BYTES, 0)) RELEASE(cuMemFreeHost(block));
}

/* The address goes into a field, where no sample of the stack has it. */
void engine_field(void) {
    static Address block;
    if (!cuMemAlloc_v2(&block, BYTES)) RELEASE(cuMemFree_v2(block));
}

/* It forgets one block in four. */
void engine_error_path(void) {
    static unsigned calls;
    Address block;
    if (!cuMemAlloc_v2(&block, 4 * BYTES) && (++calls % 4 || getenv("MEND"))) cuMemFree_v2(block);
}
