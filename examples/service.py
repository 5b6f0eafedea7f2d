"""A small service that compresses each response with the system's zlib.

With --leak it forgets `deflateEnd`, so zlib keeps about 260 KiB for every response. Nothing in
Python points to that memory, so no Python profiler sees it.
"""

import argparse
import ctypes
import os
import time

zlib = ctypes.CDLL("libz.so.1")
zlib.zlibVersion.restype = ctypes.c_char_p
Z_FINISH = 4


class Stream(ctypes.Structure):
    """zlib's z_stream."""

    _fields_ = (
        ("next_in", ctypes.c_char_p),
        ("avail_in", ctypes.c_uint),
        ("total_in", ctypes.c_ulong),
        ("next_out", ctypes.c_void_p),
        ("avail_out", ctypes.c_uint),
        ("total_out", ctypes.c_ulong),
        ("rest", ctypes.c_void_p * 8),
    )


def compress(body: bytes, *, leak: bool) -> bytes:
    output = ctypes.create_string_buffer(len(body) + 64)
    stream = Stream(body, len(body), 0, ctypes.addressof(output), len(output))
    zlib.deflateInit_(ctypes.byref(stream), 6, zlib.zlibVersion(), ctypes.sizeof(stream))
    zlib.deflate(ctypes.byref(stream), Z_FINISH)
    if not leak:
        zlib.deflateEnd(ctypes.byref(stream))
    return output.raw[: stream.total_out]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--leak", action="store_true", help="never call deflateEnd")
    parser.add_argument("--rate", type=float, default=10, help="responses a second")
    options = parser.parse_args()
    parent = os.getppid()
    while os.getppid() == parent:  # An example must not outlive whatever started it.
        compress(b'{"status": "ok"}' * 100, leak=options.leak)
        time.sleep(1 / options.rate)


if __name__ == "__main__":
    main()
