"""Runs as a child of its own: answers each line of input with NVML's view, as a line of JSON."""

import json
import sys
from contextlib import suppress

import pynvml


def describe(index: int) -> dict[str, object]:
    """Return the fields of a `Card`."""
    card: dict[str, object] = {"name": f"GPU {index}"}
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    except pynvml.NVMLError as error:  # Lost, or not among a container's devices.
        return card | {"error": str(error)}
    card["processes"] = processes(handle)
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    except pynvml.NVMLError as error:
        return card | {"integrated": error.value == pynvml.NVML_ERROR_NOT_SUPPORTED}
    return card | {"total_bytes": memory.total, "used_bytes": memory.total - memory.free}


def processes(handle: object) -> list[tuple[int, int]] | None:
    """Return None where NVML keeps no list, as on Orin."""
    used: dict[int, int] = {}
    is_listed = False
    for running in (
        pynvml.nvmlDeviceGetComputeRunningProcesses,
        pynvml.nvmlDeviceGetGraphicsRunningProcesses,  # Not supported on some cards.
    ):
        with suppress(pynvml.NVMLError):
            for process in running(handle):
                if process.usedGpuMemory is not None:  # A process in both lists has one figure.
                    used[process.pid] = max(used.get(process.pid, 0), process.usedGpuMemory)
            is_listed = True
    return list(used.items()) if is_listed else None


if __name__ == "__main__":
    pynvml.nvmlInit()
    for _request in sys.stdin:
        print(json.dumps([describe(n) for n in range(pynvml.nvmlDeviceGetCount())]), flush=True)
