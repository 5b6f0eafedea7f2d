"""The file of `check --save` and `check --baseline`."""

from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator, TypeAdapter, ValidationError

from memwatchdog.model.errors import BadInput
from memwatchdog.model.figures import RunFigures
from memwatchdog.model.text import printable
from memwatchdog.model.units import MIB

MAX_BYTES = 4 * MIB
_LARGEST = 2**60


def _checked(figures: RunFigures) -> RunFigures:
    positive = (figures.duration_seconds, figures.peak_bytes, figures.settled_bytes)
    others = (
        figures.peak_noise_bytes,
        figures.settled_noise_bytes,
        abs(figures.slope_bytes_per_second),
        *figures.regions.values(),
        *figures.libraries.values(),
        *(number for point in figures.series for number in point),
    )
    if not all(positive) or not all(0 <= number < _LARGEST for number in (*positive, *others)):
        raise ValueError("a figure is out of range")
    libraries = {printable(name): size for name, size in figures.libraries.items()}
    return replace(figures, name=printable(figures.name), libraries=libraries)


_FILE: TypeAdapter[RunFigures] = TypeAdapter(Annotated[RunFigures, AfterValidator(_checked)])


def encode_figures(figures: RunFigures) -> bytes:
    return _FILE.dump_json(figures) + b"\n"


def parse_figures(text: str, name: str) -> RunFigures:
    """`name` is for the message."""
    try:
        return _FILE.validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        if where == "format" and isinstance(fault["input"], int):
            raise BadInput(
                f"{name} was saved by a later memwatchdog", "Upgrade, or save the baseline again"
            ) from None
        raise BadInput(
            f"{name} is not a baseline ({f'{where}: ' * bool(where)}{fault['msg']})",
            "Make one with `memwatchdog check --save FILE`",
        ) from None
