"""The history of every watched process, in SQLite."""

from memwatchdog.store.history.database import FILE_NAME, UnreadableHistory
from memwatchdog.store.history.reader import HistoryReader
from memwatchdog.store.history.records import Entry, Event, Life
from memwatchdog.store.history.writer import History

__all__ = ["FILE_NAME", "Entry", "Event", "History", "HistoryReader", "Life", "UnreadableHistory"]
