"""Runs as a child of its own: answers each line of input with NVML's view, as a line of JSON."""

import json
import sys

import pynvml


def describe(index: int) -> tuple[str, int | None, int | None, list[tuple[int, int]]]:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    used: dict[int, int] = {}
    for running in (
        pynvml.nvmlDeviceGetComputeRunningProcesses,
        pynvml.nvmlDeviceGetGraphicsRunningProcesses,
    ):
        try:
            processes = running(handle)
        except pynvml.NVMLError:  # Not supported on Orin, or for graphics on some cards.
            continue
        for process in processes:
            if process.usedGpuMemory is not None:  # A process in both lists has one figure.
                used[process.pid] = max(used.get(process.pid, 0), process.usedGpuMemory)
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    except pynvml.NVMLError:  # A GPU that shares the machine's memory has none of its own.
        return f"GPU {index}", None, None, list(used.items())
    return f"GPU {index}", memory.total, memory.total - memory.free, list(used.items())


if __name__ == "__main__":
    pynvml.nvmlInit()
    for _request in sys.stdin:
        print(json.dumps([describe(n) for n in range(pynvml.nvmlDeviceGetCount())]), flush=True)
