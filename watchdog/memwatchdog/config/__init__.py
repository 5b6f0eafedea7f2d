"""Settings from TOML, the environment and flags, turned into rules."""

from memwatchdog.config.loading import load_settings
from memwatchdog.config.schema import Settings

__all__ = ["Settings", "load_settings"]
