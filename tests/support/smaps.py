"""Makes smaps text, and mappings as the parser gives them."""

import os

from hypothesis import strategies as st

from memwatchdog.model.mapping import Mapping

PATHS = (
    "",
    "[heap]",
    "[stack]",
    "[vdso]",
    "/usr/bin/server",
    "/usr/lib/libfoo.so.1.2",
    "/usr/lib/lib with spaces.so (deleted)",
    "/memfd:pool (deleted)",
    "/dev/nvidia0",
    "/data/Rss: 99 kB",
    "/data/7f00-7f01 r-xp",
    os.fsdecode(b"/data/caf\xc3\xa9-\xff\x1b[31m\x85"),
)


def entry(mapping, extra=""):
    m = mapping
    header = f"{m.address} {m.perms} {m.offset:08x} fe:01 {m.inode} "
    sizes = {"Size": m.size_bytes, "Rss": m.rss_bytes, "Pss": m.pss_bytes, "Pss_Dirty": 4096}
    sizes |= {"Anonymous": m.anon_bytes, "Swap": m.swap_bytes, "SwapPss": 8192}
    fields = "".join(f"{name + ':':<16}{size // 1024:>8} kB\n" for name, size in sizes.items())
    flags = f"VmFlags: {' '.join(sorted(m.flags))} \n" if m.flags else ""
    return (
        os.fsencode(f"{header:<73}{m.path}\n" if m.path else f"{header}\n")
        + (fields + extra + flags).encode()
    )


@st.composite
def address_spaces(draw):
    mappings, end = [], 2**26
    for _ in range(draw(st.integers(1, 20))):
        start = end + draw(st.sampled_from([0, 0, 4096, -end % 2**26]))
        pages = draw(st.sampled_from([1, 4, 33, 2048, 2**14]))
        end, path = start + pages * 4096, draw(st.sampled_from(PATHS))
        perms = draw(st.sampled_from(["rw-p", "r--p", "r-xp", "---p", "rw-s"]))
        sizes = [draw(st.integers(0, pages)) * 4096 for _ in range(4)]
        flags = draw(st.frozensets(st.sampled_from(["rd", "wr", "nr", "dd", "io"])))
        inode = 7 * path.startswith("/")
        mappings.append(Mapping(start, end, perms, 0, inode, path, *sizes, 0, flags))
    return mappings
