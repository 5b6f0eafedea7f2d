"""Reads the memory series that other tools record. `formats.py` lists them."""
