/* A stand-in libnvidia-ml.so.1 with one 8 GiB GPU. The process $GPU_PID gains 10 MiB of it at
 * every look, after the first $GPU_CALM. The structures are those of NVML's public header. */
#include <stdlib.h>

typedef struct { unsigned pid; unsigned long long used; unsigned instances[2]; } Process;
typedef struct { unsigned long long total, free, used; } Memory;
enum { SUCCESS = 0, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7 };
static unsigned long long used = 100 << 20;

int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) { return *device = &used, SUCCESS; }
int nvmlDeviceGetGraphicsRunningProcesses_v3(void) { return NOT_SUPPORTED; }

int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, Process *processes) {
    *count = 1;
    if (!processes) return INSUFFICIENT_SIZE;
    static int looks;
    if (++looks > atoi(getenv("GPU_CALM") ?: "0")) used += 10 << 20;
    processes[0] = (Process){atoi(getenv("GPU_PID")), used};
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(void *device, Memory *memory) {
    *memory = (Memory){8ull << 30, (8ull << 30) - used, used};
    return SUCCESS;
}
