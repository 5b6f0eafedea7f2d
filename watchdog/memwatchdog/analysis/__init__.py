"""Pure decisions: no clock, no file, no thread."""
