/* Stands in for CUDA's runtime, which comes between a program and the driver. */
#include "cuda.h"

int cudaMalloc(Address *block, size_t size) { return cuMemAlloc_v2(block, size) ? 2 : 0; }
int cudaFree(Address block) { return cuMemFree_v2(block) ? 1 : 0; }
