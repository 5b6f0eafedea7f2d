"""Builds and runs the programs in tests/specimens.

A specimen prints `ready` once it is set up, answers each line on its standard input with a line,
and exits when that input closes, so it cannot outlive its test.
"""

import hashlib
import os
import subprocess

from tests.support.tools import ROOT, need

SOURCES = ROOT / "tests/specimens"
BUILT = ROOT / "build/specimens"


def build(source, *flags, name=None, compiler=None):
    """Compile a file of tests/specimens, once for each content and set of flags."""
    path = SOURCES / source
    inputs = [path, *sorted(path.parent.glob("*.h"))]
    digest = hashlib.sha256(
        b"".join(map(type(path).read_bytes, inputs)) + repr((flags, compiler)).encode()
    )
    output = BUILT / digest.hexdigest()[:16] / (name or path.stem)
    if not output.exists():
        output.parent.mkdir(parents=True, exist_ok=True)
        scratch = output.with_name(f".{os.getpid()}.tmp")  # Test workers build side by side.
        compiler = need(compiler or ("g++" if path.suffix == ".cpp" else "gcc"))
        command = [compiler, "-O2", "-pthread", path, "-o", scratch, *map(str, flags)]
        subprocess.run(command, check=True)
        scratch.rename(output)
    return output


class Specimen(subprocess.Popen):
    """A running specimen that has said `ready`. As a context manager it ends it on exit."""

    def __init__(self, *argv, **options):
        super().__init__(
            list(map(str, argv)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            **options,
        )
        greeting = self.stdout.readline()
        assert greeting == "ready\n", f"{argv} said {greeting!r}"

    def ask(self, line=""):
        print(line, file=self.stdin, flush=True)
        return self.stdout.readline().rstrip("\n")

    def __exit__(self, *error):
        self.kill()
        super().__exit__(*error)
