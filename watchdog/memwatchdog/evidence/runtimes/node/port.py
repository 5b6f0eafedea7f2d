"""Opens Node's inspector port, and closes it again.

The port lets anyone on the machine run code in the process. The attendant closes it when we die,
and a timer in the process does if the attendant dies as well.
"""

import ctypes
import ipaddress
import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from memwatchdog.evidence.elf.module import Modules
from memwatchdog.evidence.memory import Memory
from memwatchdog.evidence.runtimes.attendant import Visit, refused
from memwatchdog.evidence.runtimes.node.inspector import CLOSE, Endpoint, Inspector, talking
from memwatchdog.evidence.runtimes.node.signals import handled_signals
from memwatchdog.model.errors import CannotDo
from memwatchdog.model.units import HOUR, MIB
from memwatchdog.probe.languages import runtime_of
from memwatchdog.probe.procfs import explained

_DEFAULT_PORT = 9229
_LEASE_MS = 10_000
_LEASE = f"setTimeout(() => {CLOSE}, {_LEASE_MS}).unref()"
_OPENING_S, _CLOSING_S, _POLL_S = 10.0, 2.0, 0.02
_LATE_S = HOUR
"""A blocked event loop opens or closes the port when it next runs. We wait this long for it."""
_CLONE_NEWNET = 0x40000000
_ADDRESS_OPTION = re.compile(
    r"--(?:inspect(?:-brk|-wait)?=|(?:inspect|debug)-port[= ])(\S*?):?(\d*)(?!\S)"
)
_FORBIDDING_OPTION = re.compile(
    r"--(disable-sigusr1|(experimental-)?permission|[\w-]+-signal[= ]SIGUSR1)\b"
)
_LISTEN = "0A"
_BLOCKED = CannotDo(
    "Node does not answer, perhaps because its event loop is blocked",
    "A process of ours stays for up to an hour, to close the inspector as soon as it does",
)


class InspectorPort:
    """Only a port on which this very process listens is ever connected to."""

    def __init__(self, visit: Visit) -> None:
        self._visit = visit
        variables = os.fsdecode(visit.procfs.read(visit.pid, "environ", MIB)).split("\0")
        options = [one for one in variables if one.startswith("NODE_OPTIONS=")]
        self._options = " ".join((*options, *visit.procfs.arguments(visit.pid)))
        given = _ADDRESS_OPTION.findall(self._options)
        self._host = next((host for host, _ in reversed(given) if host), "localhost")
        self._port = next((int(port) for _, port in reversed(given) if port), _DEFAULT_PORT)
        self._before = self._listening()
        self._enter_network()

    @contextmanager
    def session(self) -> Iterator[Inspector]:
        """An inspector that its owner had opened is used, and left open."""
        if address := next((one for one in self._before if one.port == self._port), None):
            with closing(self._connect(address)) as inspector:
                self._visit.on_tick = lambda: inspector.evaluate("0")  # To hear of its exit.
                yield inspector
            return
        self._require_safe_signal()
        self._visit.send(signal.SIGUSR1)
        try:
            with closing(self._connect(self._await_port())) as inspector, self._lease(inspector):
                yield inspector
        finally:
            self._close()

    @contextmanager
    def _lease(self, inspector: Inspector) -> Iterator[None]:
        with talking():
            lease = inspector.call("Runtime.evaluate", expression=_LEASE)["result"]["objectId"]
        self._visit.on_tick = lambda: inspector.call_on(lease, "this.refresh()")
        try:
            if not all(ipaddress.ip_address(one.host).is_loopback for one in self._opened()):
                raise self._exposed()
            yield
        finally:
            inspector.close_port(lease)

    def _connect(self, address: Endpoint) -> Inspector:
        inspector = Inspector(address)
        if inspector.evaluate("process.pid") != self._visit.own_pid:
            inspector.close()
            raise CannotDo(f"Port {address.port} leads to another process", "Give that one's pid")
        # Node does not exit while a debugger is connected, so we must hear of it and leave.
        inspector.call("NodeRuntime.notifyWhenWaitingForDisconnect", enabled=True)
        return inspector

    def _await_port(self) -> Endpoint:
        started = time.monotonic()
        while not (opened := self._opened()):
            if (waited_s := time.monotonic() - started) > _LATE_S:
                raise _BLOCKED
            if is_late := waited_s > _OPENING_S:
                self._visit.answer(refused(_BLOCKED))
            time.sleep(1.0 if is_late else _POLL_S)
        return opened[0]

    def _close(self) -> None:
        """A blocked event loop takes no requests, so this goes on until the port has closed."""
        started = time.monotonic()
        while (waited_s := time.monotonic() - started) < _LATE_S:
            if waited_s > _OPENING_S:
                self._visit.answer(refused(_BLOCKED))
            end = time.monotonic() + _CLOSING_S
            while (opened := self._opened()) and time.monotonic() < end:
                time.sleep(_POLL_S)
            if not opened:
                return
            with suppress(CannotDo), closing(Inspector(opened[0])) as inspector:
                inspector.close_port(None)

    def _opened(self) -> list[Endpoint]:
        """With --inspect-port=0 any new port is the inspector's, which then has to prove it."""
        return sorted(
            one for one in self._listening() - self._before if self._port in (0, one.port)
        )

    def _listening(self) -> set[Endpoint]:
        self._visit.procfs.require(self._visit.key)
        return {address for address, is_own in _listeners(self._visit) if is_own}

    def _require_safe_signal(self) -> None:
        visit, by_hand = self._visit, "Start it with --inspect, so that no signal is needed"
        if forbidding := _FORBIDDING_OPTION.search(self._options):
            raise CannotDo(f"Node runs with {forbidding[0]}", by_hand)
        if self._host not in ("localhost", "127.0.0.1", "[::1]"):
            raise self._exposed()
        if visit.procfs.stat(visit.pid).state in "Tt":
            raise CannotDo("The process is stopped", "Let it run")
        modules = Modules(visit.procfs, Memory(visit.pid))
        homes = [
            one
            for one in modules
            if runtime_of(one.name)
            or one.name.startswith("libuv.")
            or one.name == modules.program_name
        ]
        handled = handled_signals(homes)
        handled = handled_signals(homes) if handled is None else handled  # A handle just closed.
        if handled is None or not visit.catches(signal.SIGUSR1):
            raise CannotDo("SIGUSR1, which opens the inspector, might kill this process", by_hand)
        if signal.SIGUSR1 in handled:
            raise CannotDo("The program handles SIGUSR1 itself, and might exit on it", by_hand)
        if any(address.port == self._port for address, _ in _listeners(visit)):
            raise CannotDo(
                f"Another process has the inspector's port, {self._port}",
                "Close that one's inspector, or start this one with --inspect-port=0",
            )

    def _exposed(self) -> CannotDo:
        return CannotDo(
            "Its inspector is set to listen beyond this machine, where anyone could use it",
            "Start it with --inspect-port=127.0.0.1:9229",
        )

    def _enter_network(self) -> None:
        path = self._visit.procfs.path(self._visit.pid, "ns/net")
        if not os.path.samefile(path, "/proc/self/ns/net"):
            with open(path, "rb") as namespace:
                if ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET):
                    raise CannotDo(
                        "Node is in another network namespace",
                        "Run memwatchdog in its container or pod, or with CAP_SYS_ADMIN",
                    )


def _listeners(visit: Visit) -> Iterator[tuple[Endpoint, bool]]:
    """Yield what listens in the process's network, and whether the process holds that socket."""
    folder, held = visit.procfs.path(visit.pid, "fd"), set()
    with explained(visit.pid, "descriptors"):
        for name in os.listdir(folder):
            with suppress(FileNotFoundError):
                held.add(os.readlink(f"{folder}/{name}"))
    for table in ("net/tcp", "net/tcp6"):
        with suppress(FileNotFoundError), open(visit.procfs.path(visit.pid, table)) as rows:
            for row in map(str.split, rows):
                if row[3] == _LISTEN:
                    host, _, port = row[1].partition(":")
                    packed = b"".join(
                        bytes.fromhex(word)[::-1] for word in re.findall(".{8}", host)
                    )
                    address = Endpoint(str(ipaddress.ip_address(packed)), int(port, 16))
                    yield address, f"socket:[{row[9]}]" in held
