"""The shared vocabulary: frozen values and rules, free of I/O."""
