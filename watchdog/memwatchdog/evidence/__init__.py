"""Takes evidence from a live process: cores, heap census, allocation traces."""
