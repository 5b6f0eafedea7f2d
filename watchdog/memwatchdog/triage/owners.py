"""Whose a stack is: the library that allocated, how it was reached, and whether only once."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from memwatchdog.model.frames import Frame, blamed_index, entry_index, is_runtime
from memwatchdog.triage.records import LogFrame

UNKNOWN = "(unknown)"
RUNTIME = "(C runtime)"

_AS_RUNTIME = Frame("libc.so", 0)
# With debug information a log gives a source file and no library, so the runtime is known by these.
_RUNTIME_FOLDER = re.compile(
    r"(^|/)(libsanitizer|compiler-rt|e?glibc(-[^/]{1,40})?|libstdc\+\+-v3|libsupc\+\+|libcxx(abi)?"
    r"|sysdeps|include/([^/]{1,40}/)?(c\+\+|bits)|library/(alloc|core|std)/src)/"
    r"|^(\.\.?/)?(csu|nptl|libio|dlfcn|stdio-common|nss|resolv|wcsmbs)/"
)
_RUNTIME_FILE = re.compile(
    r"(vg_replace_\w+|[ahl]w?san_\w+|sanitizer_\w+|dl-[\w-]+|rtld[\w-]*|dl(open|error|sym)"
    r"|pthread_(once|create|setspecific)|allocatestack|libc[-_]start\w*|clone3?|strn?dup|wcsdup"
    r"|v?asprintf|io(fopen|fdopen|popen|getdelim)|getdelim|getline|filedoalloc|w?genops|fileops"
    r"|memstream|opendir|scandir(-tail)?|canonicalize|getaddrinfo|setenv|tzset|tzfile|setlocale"
    r"|reg(comp|exec|ex_internal)|tsearch|reallocarray|msort|cxa_(thread_)?atexit\w*)\.(c|cc|cpp|S)"
    r"|(rtld-malloc|libc_start_call_main|new_allocator|alloc_traits|allocated_ptr|stl_\w+"
    r"|shared_ptr(_base)?|unique_ptr|hashtable_policy|unordered_(map|set)|basic_string"
    r"|std_function|gthr-default)\.h|(vector|deque|list|basic_string)\.tcc"
)
_RUNTIME_FUNCTION = re.compile(
    r"_{2,3}(interceptor|asan|lsan|sanitizer|libc|GI|pthread|cxa|tls)_|_(dl|IO)_"
    r"|(std|__gnu_cxx|__cxxabiv1|__sanitizer|__[al]san)::"
)
_ONCE = re.compile(
    r"(__)?pthread_once|(std::(__1::)?_{0,2})?call_once|__gthread_once|_dl_(init|open|start)"
    r"|call_init|dlopen|__libc_csu_init|__static_initialization_and_destruction|_GLOBAL__sub_I_"
    r"|__cxx_global_var_init"
)
_LOADER = re.compile(r"ld-(linux|musl|[\d.]+\.so)")
_PER_THREAD = re.compile(r"pthread_create|_dl_allocate_tls|tls_get_addr")
_PLAIN_FOLDERS = frozenset({"src", "source", "sources", "lib", "include", "inc"})
_SYSTEM_FOLDERS = re.compile(r"^/(home/[^/]+|Users/[^/]+|root|usr(/local)?|tmp|opt)(?=/|$)")
_OPERATOR = re.compile(r"\boperator\b")


class Owner(NamedTuple):
    library: str
    """Or, where the log names none, a source folder or file."""
    blamed: LogFrame | None = None
    entry: LogFrame | None = None
    """The frame through which the library was reached."""
    once: LogFrame | None = None
    """The frame that makes the allocation look one-time."""
    function: str | None = None
    """The entry's name or, where the library shows none, that of the nearest named caller."""


def owner_of(frames: Sequence[LogFrame]) -> Owner:
    callers = frames[1:]  # The first is the allocator, even where it is linked into the program.
    plain = [_as_plain(frame) for frame in callers]
    once, blamed = _once(callers), blamed_index(plain)
    if blamed is None:
        return _owner_within_runtime(callers, once)
    last = entry_index(plain, blamed)
    # Every stack ends in the program's `_start`, which is not how its code was reached.
    named = [
        index
        for index, frame in enumerate(callers)
        if plain[index] is not _AS_RUNTIME and frame.function not in (None, "_start")
    ]
    entry = next((callers[index] for index in reversed(named) if index <= last), None)
    through = entry or (callers[named[0]] if named else None)
    function = through.function if through else None
    return Owner(_name(callers[blamed]), callers[blamed], entry, once, function)


def _owner_within_runtime(callers: Sequence[LogFrame], once: LogFrame | None) -> Owner:
    """A stack cut short inside a template still names the library that holds that code."""
    in_library = [frame for frame in callers if frame.library]
    outside = [frame for frame in in_library if not is_runtime(frame.library, None)]
    if frame := next(iter(outside or in_library), None):
        return Owner(frame.library or RUNTIME, frame, None, once)
    return Owner(RUNTIME, callers[-1], None, once) if callers else Owner(UNKNOWN)


def _once(frames: Sequence[LogFrame]) -> LogFrame | None:
    for frame in frames:
        if frame.function and _ONCE.match(bare_name(frame.function)):
            return frame
    if any(_PER_THREAD.search(frame.function or "") for frame in frames):
        return None
    return next((frame for frame in frames if _LOADER.match(frame.library or "")), None)


@lru_cache(maxsize=2**16)
def _as_plain(frame: LogFrame) -> Frame:
    """Return a frame that is equal for all the code of one library."""
    function, file = frame.function or "", frame.file or ""
    if (
        is_runtime(frame.library, function)
        or _RUNTIME_FUNCTION.match(bare_name(function))
        or _RUNTIME_FOLDER.search(file)
        or (not frame.library and _RUNTIME_FILE.fullmatch(file.rpartition("/")[2]))
    ):
        return _AS_RUNTIME
    name = _name(frame)
    if name == file:  # pfmlib_common.c and pfmlib_perf_event.c are one library.
        name = name.partition("_")[0] or name
    return Frame(name, 0)


def _name(frame: LogFrame) -> str:
    return frame.library or (source_owner(frame.file) if frame.file else UNKNOWN)


def source_owner(path: str) -> str:
    """Return "libfoo" for "../libfoo/src/net/a.c", "net" for "src/net/a.c", "a.c" for "src/a.c"."""
    *folders, file = _SYSTEM_FOLDERS.sub("", path).split("/")
    folders = [folder for folder in folders if folder not in ("", ".", "..")]
    for parent, folder in reversed(list(pairwise(folders))):
        if folder in _PLAIN_FOLDERS and parent not in _PLAIN_FOLDERS:
            return parent
    return next((f for f in reversed(folders) if f not in _PLAIN_FOLDERS), file or UNKNOWN)


@lru_cache(maxsize=2**16)
def bare_name(function: str) -> str:
    """Return "a::B::f" for "void a::B<int>::f<T>(T) const", and "f" for "f@@GLIBC_2.34"."""
    text = function.replace("(anonymous namespace)::", "").partition("@")[0]
    text = re.sub(r"\{lambda.*", "{lambda}", text)
    text, *operator = _OPERATOR.split(text, maxsplit=1)
    kept, depth = [], 0
    for piece in re.split(r"([<>(\[])", text):
        if piece in ("(", "[") and not depth:
            operator = []
            break
        if piece in ("<", ">"):
            depth = max(depth + (1 if piece == "<" else -1), 0)
        elif not depth:
            kept.append(piece)
    return ("".join(kept) + "operator" * bool(operator)).strip().rpartition(" ")[2] or function
