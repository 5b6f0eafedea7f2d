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

void engine_pooled(void) {
    Address block;
    if (!cuMemAllocFromPoolAsync(&block, BYTES, NULL, NULL)) RELEASE(cuMemFreeAsync(block, NULL));
}

void engine_page_locked(void) {
    Address block;
    if (!cuMemAllocHost_v2(&block, BYTES)) RELEASE(cuMemFreeHost(block));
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

/* The same, where no sample of the stack has the address. */
void engine_field_error_path(void) {
    static unsigned calls;
    static Address block;
    if (!cuMemAlloc_v2(&block, 4 * BYTES) && (++calls % 4 || getenv("MEND"))) cuMemFree_v2(block);
}

__attribute__((noipa)) static Address bind(size_t size) {
    Address block;
    return cuMemAlloc_v2(&block, size) ? 0 : block;
}

/* One call site takes blocks of two sizes, and only the small ones are forgotten. */
void engine_bindings(void) {
    for (volatile int is_input = 0; is_input < 2; is_input++) {
        Address block = bind(is_input ? 256 * BYTES : BYTES);
        if (is_input || getenv("MEND")) cuMemFree_v2(block);
    }
}

/* It goes through the runtime, and its name is like those of the runtime's functions. */
void cudaResize(void) {
    Address block;
    if (!cudaMalloc(&block, BYTES)) RELEASE(cudaFree(block));
}

/* From deep in its stack, it releases eight blocks in a row and forgets a ninth. */
void engine_batch(void) {
    Address blocks[8];
    volatile char scratch[12000];
    for (size_t at = 0; at < sizeof scratch; at += 1000) scratch[at] = 0;
    for (int n = 0; n < 8; n++) blocks[n] = bind(4096);
    for (int n = 0; n < 8; n++) cuMemFree_v2(blocks[n]);
    engine_device();
    scratch[1] = 0;
}

/* Another library loses the host's memory beside it, less quickly. */
void engine_beside_a_host_leak(void) {
    extern void vendor_process_frame(void) __attribute__((weak));
    for (int n = 0; n < 8; n++) vendor_process_frame();
    engine_device();
    __asm__ volatile("");
}
