"""Replaces its text by a longer one for each line of input, and answers with its address."""

import sys

TEXT = "." * 2**20
print("ready", flush=True)
for _ in sys.stdin:
    TEXT = "." * (len(TEXT) + 2**18)  # So large that the old one is unmapped.
    print(id(TEXT), flush=True)
