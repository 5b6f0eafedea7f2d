"""blame on leaks in real Python frameworks and libraries, with `memray attach` beside it."""
