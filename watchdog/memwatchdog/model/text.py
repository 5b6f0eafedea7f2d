"""Text from outside: process names, paths and symbols."""


def printable(text: str | bytes) -> str:
    r"""Return text that is safe in a terminal, a log line, a label and JSON.

    Control characters, direction overrides and bytes that are not UTF-8 become visible escapes
    such as `\x1b`. Markup is left alone: each output format quotes its own.
    """
    if isinstance(text, bytes):
        text = text.decode(errors="surrogateescape")
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escape(ord(char)) for char in text)


def _escape(code: int) -> str:
    if 0xDC80 <= code <= 0xDCFF:  # A raw byte, as the surrogateescape handler carries it.
        code -= 0xDC00
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"
