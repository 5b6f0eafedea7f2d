"""Reads LeakSanitizer and Valgrind logs."""
