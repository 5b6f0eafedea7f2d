"""deploy/install.sh, and the wheel that tests give it."""

from tests.support.tools import ROOT, unavailable

INSTALL = ROOT / "deploy/install.sh"


def wheel():
    built = sorted((ROOT / "build/dist").glob("memwatchdog-*.whl"))
    return built[-1] if built else unavailable("there is no wheel; `make test` builds it")
