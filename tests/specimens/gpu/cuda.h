/* What the specimens use of CUDA's driver and runtime. */
#include <stddef.h>

typedef unsigned long long Address;

int cuMemAlloc_v2(Address *, size_t), cuMemAllocManaged(Address *, size_t, unsigned);
int cuMemAllocPitch_v2(Address *, size_t *, size_t, size_t, unsigned);
int cuMemAllocAsync(Address *, size_t, void *), cuMemAllocAsync_ptsz(Address *, size_t, void *);
int cuMemAllocFromPoolAsync(Address *, size_t, void *, void *);
int cuMemHostAlloc(Address *, size_t, unsigned), cuMemAllocHost_v2(Address *, size_t);
int cuMemFree_v2(Address), cuMemFreeHost(Address);
int cuMemFreeAsync(Address, void *), cuMemFreeAsync_ptsz(Address, void *);
int cudaMalloc(Address *, size_t), cudaFree(Address);
