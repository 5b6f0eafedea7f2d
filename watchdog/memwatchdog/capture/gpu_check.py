"""`doctor`'s verdict on whether GPU memory can be read."""

from pathlib import Path

from memwatchdog.capture.selftest import TrialResult
from memwatchdog.probe.gpu import GpuSources
from memwatchdog.probe.machine import read_small

_THOR = b"nvidia,tegra264"
_FOR_NVMAP = "Run as root with debugfs mounted at /sys/kernel/debug, or grant the service nvmap"
_FOR_NVML = "Install memwatchdog[nvml], check that `nvidia-smi` works, and grant the service nvml"


def judge_sources(sources: GpuSources, root: Path) -> TrialResult:
    """Up to Orin only nvmap knows a process's GPU memory. On Thor and elsewhere only NVML does."""
    listing = [card.name for card in sources.cards if card.processes is not None]
    closed = [
        f"{card.name} cannot be opened ({card.error})" for card in sources.cards if card.error
    ]
    if listing:
        detail = "; ".join([f"Reads {', '.join(listing)} through NVML", *closed])
        remedy = "Allow the daemon that GPU's device, if its processes are to be watched"
        return TrialResult(True, detail, remedy if closed else None, bool(closed))
    if _THOR in read_small(root / "sys/firmware/devicetree/base/compatible"):
        return TrialResult(
            False, "Thor's GPU memory is not in nvmap, and NVML gives nothing", _FOR_NVML
        )
    if sources.nvmap:
        return TrialResult(True, "Reads nvmap's table")
    if sources.nvmap is not None:
        remedy = f"Try again while a process uses the GPU. If it stays empty: {_FOR_NVML}"
        return TrialResult(True, "nvmap's table is empty, and NVML gives nothing", remedy, True)
    if (root / "dev/nvmap").exists():
        return TrialResult(False, "This Jetson's nvmap table cannot be read", _FOR_NVMAP)
    if closed:
        return TrialResult(False, "; ".join(closed), _FOR_NVML)
    if sources.cards:
        return TrialResult(
            False, "NVML lists no processes on this GPU", f"On a Jetson: {_FOR_NVMAP}"
        )
    if (root / "dev/nvidiactl").exists():
        return TrialResult(False, "There is an NVIDIA GPU, but NVML gives nothing", _FOR_NVML)
    return TrialResult(True, "No NVIDIA GPU found")
