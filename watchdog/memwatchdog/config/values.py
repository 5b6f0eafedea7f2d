"""The kinds of value that settings take. Each refusal says what to write instead."""

import pwd
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, PlainValidator, SecretStr
from pydantic_settings import NoDecode

from memwatchdog.model.units import DAY, format_duration, format_size, parse_duration, parse_size

_Number = TypeVar("_Number", int, float)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _address(value: object) -> Address:
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*)):(\d{1,5})", str(value).strip(), re.A)
    if not match or int(match[3]) > 65535:
        raise ValueError(f'{value!r} is not an address; write HOST:PORT, like "127.0.0.1:19256"')
    return Address(match[1] or match[2] or "0.0.0.0", int(match[3]))


def _quantity(
    parse: Callable[[str], _Number], show: Callable[[_Number], str], least: _Number, most: _Number
) -> PlainValidator:
    def check(value: object) -> _Number:
        amount = parse(str(value))
        if not least <= amount <= most:
            raise ValueError(f"{value!r} is out of range; use {show(least)} to {show(most)}")
        return amount

    return PlainValidator(check)


def seconds(least: float, most: float = 365 * DAY) -> PlainValidator:
    return _quantity(parse_duration, format_duration, least, most)


def size(least: int) -> PlainValidator:
    return _quantity(parse_size, format_size, least, 2**60)


def _pattern(value: object) -> re.Pattern[str]:
    try:
        return re.compile(str(value))
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(
            f"{value!r} is not a regular expression ({error}); "
            "put a backslash before a literal ( ) [ ] * + or ?, and write .* for any text"
        ) from None


def _uid(value: object) -> int:
    if str(value).isdecimal():
        return int(str(value))
    try:
        return pwd.getpwnam(str(value)).pw_uid
    except (KeyError, ValueError):
        raise ValueError(f"there is no user {value!r}; give an existing name or a uid") from None


def _url(secret: SecretStr) -> SecretStr:
    """The value is never quoted back: a webhook's path is often its password."""
    try:
        parts = urlsplit(secret.get_secret_value())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError('it is not a URL; write one like "https://example.com/hook"')
    return secret


def _path(path: Path) -> Path:
    if "\0" in str(path):
        raise ValueError("a path cannot hold a NUL character; remove it")
    try:
        return path.expanduser().absolute()
    except RuntimeError:
        raise ValueError(f"the home folder in {str(path)!r} is unknown; spell it out") from None


AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Listen = Annotated[Address, NoDecode, PlainValidator(_address)]
Regex = Annotated[re.Pattern[str], PlainValidator(_pattern)]
Uid = Annotated[int, PlainValidator(_uid)]
SecretUrl = Annotated[SecretStr, AfterValidator(_url)]
FullPath = Annotated[Path, AfterValidator(_path)]
