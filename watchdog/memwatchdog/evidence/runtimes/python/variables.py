"""Follows the user's variables whose value is replaced by a larger one, as by `log += line`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from memwatchdog.evidence.runtimes.python import offsets as at
from memwatchdog.evidence.runtimes.python.census import ObjectCensus
from memwatchdog.evidence.runtimes.python.contents import ContentReader
from memwatchdog.evidence.runtimes.python.names import Name, Names
from memwatchdog.evidence.runtimes.python.objects import Object, ObjectReader
from memwatchdog.evidence.runtimes.python.trends import steady_rate
from memwatchdog.evidence.runtimes.python.types import Family, PythonType

_MAX_VARIABLES = 5000
_MAX_MEASURED = 24  # In one round.
_MAX_OBJECTS = 200  # Of one value.


@dataclass(eq=False)
class Variable:
    name: Name
    place: int
    address: int
    type: PythonType | None = None
    """Of its value, once that has changed."""
    sizes: list[tuple[float, int]] = field(default_factory=list)

    @property
    def bytes_per_second(self) -> float:
        return steady_rate(self.sizes)


class Variables:
    """Globals, and the attributes of the user's classes and of their few instances."""

    def __init__(
        self, reader: ObjectReader, names: Names, census: ObjectCensus, contents: ContentReader
    ) -> None:
        self._reader, self._names, self._census, self._contents = reader, names, census, contents
        self.all = list(islice(self._find(), _MAX_VARIABLES))

    def _find(self) -> Iterator[Variable]:
        reader = self._reader
        for namespace, module in self._names.modules.items():
            for name, entry in reader.names(namespace).items() if module.is_own else ():
                yield Variable(module / name, entry.place, entry.value)
                kind = reader.types.by_address.get(entry.value)
                if kind and (path := self._names.of_class(kind.address)) == module / name:
                    shared = reader.names(reader.field(kind.address + at.TYPE_DICT, Family.DICT))
                    for attributes in (shared, *map(reader.attributes, self._census.few_of(kind))):
                        yield from (Variable(path / n, *one[:2]) for n, one in attributes.items())

    def measure(self) -> None:
        now, measured = self._census.rounds[-1].time, 0
        for variable in self.all:
            address = self._reader.space.word(variable.place)
            value = self._reader.at(address)
            if value and measured < _MAX_MEASURED and _may_grow(variable, value):
                measured += 1
                size = self._contents.of([[value]], most=_MAX_OBJECTS).total_bytes
                variable.type = value.type
                variable.sizes.append((now, round(size)))
            variable.address = address


def _may_grow(variable: Variable, value: Object) -> bool:
    """Text that nothing else refers to grows in place."""
    if value.family in (Family.INT, Family.FLOAT, Family.MODULE):
        return False
    is_text = value.family is Family.BYTEARRAY
    return is_text or bool(variable.sizes) or value.address != variable.address
