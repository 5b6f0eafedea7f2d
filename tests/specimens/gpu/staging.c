/* The decoy: it allocates far more, and releases each block late. Its queue is full from the start. */
#include <stdlib.h>

#ifdef OPENCL
#include "opencl.h"
typedef cl_mem Address;
#define TAKE(block) *(block) = clCreateBuffer(context(), CL_MEM_READ_WRITE, 4096, NULL, NULL)
#define GIVE_BACK(block) clReleaseMemObject(block)
#else
#include "cuda.h"
#define TAKE(block) cuMemAlloc_v2(block, 1 << 20)
#define GIVE_BACK(block) cuMemFree_v2(block)
#endif

void decoy_work(unsigned long call, unsigned held, unsigned sites) {
    static Address *queue;
    static unsigned long next;
    held *= 2; /* The server expects that only every other block is held. */
    if (!queue) queue = calloc(held, sizeof *queue);
    do {
        Address block;
        TAKE(&block);
        if (queue[next % held]) GIVE_BACK(queue[next % held]);
        queue[next % held] = block;
    } while (++next < held);
}

void decoy_map(void) {}
void decoy_batch(unsigned held) {}
