"""Usage: cuda_leak.py BYTES_PER_SECOND. Keeps GPU memory from the CUDA driver, 2 MiB at a time."""

import ctypes
import select
import sys
import time

BLOCK = 2 * 2**20
cuda = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    if status := getattr(cuda, name)(*arguments):
        sys.exit(f"{name} failed with {status}")


context, block = ctypes.c_void_p(), ctypes.c_uint64()
call("cuInit", 0)
call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
call("cuCtxSetCurrent", context)
print("ready", flush=True)
started, kept = time.monotonic(), 0
while not select.select([sys.stdin], [], [], 0.02)[0]:
    while kept + BLOCK <= (time.monotonic() - started) * float(sys.argv[1]):
        call("cuMemAlloc_v2", ctypes.byref(block), ctypes.c_size_t(BLOCK))
        kept += BLOCK
