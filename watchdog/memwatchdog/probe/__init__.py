"""Reads the machine: procfs, cgroups and GPU memory."""
