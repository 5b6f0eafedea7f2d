"""Usage: inference.py DRIVER ENGINE direct|library|cached. It leaks 10 blocks a second."""

import ctypes
import sys
import threading
import time
from collections import deque

driver, engine = map(ctypes.CDLL, sys.argv[1:3])
staged, outputs = deque(), []


class Tensor:
    def __init__(self):
        self.shape = list(range(100))


def allocate(size):
    block = ctypes.c_uint64()
    driver.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(size))
    return block


def stage():
    staged.append(allocate(1 << 20))
    if len(staged) > 100:
        driver.cuMemFree_v2(staged.popleft())


def direct():
    block = ctypes.c_uint64()
    driver.cuMemAllocManaged(ctypes.byref(block), ctypes.c_size_t(65536), 1)  # direct


def library():
    engine.engine_device()  # library


def cached():
    engine.engine_device()
    outputs.extend(Tensor() for _ in range(10))  # cached


def serve(leak):
    for tick in range(10**9):
        stage()
        if tick % 10 == 0:
            leak()
        time.sleep(0.01)


threading.Thread(target=serve, args=[globals()[sys.argv[3]]], daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
