"""Finds memory leaks in running Linux processes."""
