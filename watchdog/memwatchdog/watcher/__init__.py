"""The loop that `run`, `watch` and `check` share: match, sample, monitor."""
