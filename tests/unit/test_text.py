"""Text from outside, and files as people save them."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from memwatchdog.model.errors import BadInput
from memwatchdog.model.lines import split_lines
from memwatchdog.model.text import printable

lines = st.lists(st.text(st.characters(categories=["L", "N", "P", "Zs"]), min_size=1), min_size=1)


@given(st.binary() | st.text())
def test_any_text_becomes_printable_and_stays_so(text):
    shown = printable(text)

    assert shown.isprintable()
    assert printable(shown.encode()) == shown


@given(
    lines,
    st.sampled_from(["\n", "\r\n", "\r", "\r\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.integers(1, 50),
)
@example(["a", "b"], "\r\r\n", "utf-8", 1)
def test_lines_read_back_whatever_the_encoding_ends_and_cuts(lines, end, encoding, step):
    raw = end.join(f"\x1b[1;31m{line}\x1b[0m" for line in lines).encode(encoding)
    chunks = [raw[at : at + step] for at in range(0, len(raw), step)]

    assert list(split_lines(chunks, "file", max_bytes=10**6, max_line=10**6)) == lines


@pytest.mark.parametrize(("chunk", "words"), [(b"x" * 100, "a line of"), (b"x\n" * 50, "larger")])
def test_an_endless_stream_is_refused(chunk, words):
    with pytest.raises(BadInput, match=words):
        list(split_lines(iter(lambda: chunk, None), "file", max_bytes=10_000, max_line=1000))
