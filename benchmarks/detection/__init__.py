"""How well the detector tells leaks from healthy programs."""
