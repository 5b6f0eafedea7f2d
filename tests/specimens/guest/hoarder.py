"""Appends to a global list, slowly enough for an emulated tracer."""

import time

kept = []


class Frame:
    def __init__(self, pixels):
        self.pixels = pixels


def step():
    kept.append(Frame(bytearray(5000)))  # The leak.


print("ready", flush=True)
while True:
    step()
    time.sleep(0.05)
