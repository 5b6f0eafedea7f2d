/* A stand-in libnvidia-ml.so.1 with one 8 GiB GPU. The process $GPU_PID gains 10 MiB of it at
 * every look, after the first $GPU_CALM. The structures are those of NVML's public header.
 *
 * $GPU_MODEL changes it: "thor" has no memory of its own, "orin" lists no processes either, and
 * with "first-closed" it comes second, after one that may not be opened. */
#include <stdlib.h>
#include <string.h>

typedef struct { unsigned pid; unsigned long long used; unsigned instances[2]; } Process;
typedef struct { unsigned long long total, free, used; } Memory;
enum { SUCCESS = 0, NOT_SUPPORTED = 3, NO_PERMISSION = 4, INSUFFICIENT_SIZE = 7 };
static unsigned long long used = 100 << 20;

static int is(const char *model) { return !strcmp(getenv("GPU_MODEL") ?: "", model); }

int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1 + is("first-closed"), SUCCESS; }
int nvmlDeviceGetGraphicsRunningProcesses_v3(void) { return NOT_SUPPORTED; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) {
    *device = &used;
    return is("first-closed") && !index ? NO_PERMISSION : SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, Process *processes) {
    if (is("orin")) return NOT_SUPPORTED;
    *count = 1;
    if (!processes) return INSUFFICIENT_SIZE;
    static int looks;
    if (++looks > atoi(getenv("GPU_CALM") ?: "0")) used += 10 << 20;
    processes[0] = (Process){atoi(getenv("GPU_PID")), used};
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(void *device, Memory *memory) {
    if (is("orin") || is("thor")) return NOT_SUPPORTED;
    *memory = (Memory){8ull << 30, (8ull << 30) - used, used};
    return SUCCESS;
}
