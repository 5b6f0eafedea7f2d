"""A real Node, attached to. Whatever happens to us, it runs on and its inspector's port closes."""

import socket
import time

import psutil
import pytest

from tests.support.runtimes import attached, kill_all, marked, node_shop, sockets
from tests.support.tools import free_port, memwatchdog_json, wait_for

ATTACH = ("--attach", "--duration=15s")
BRIEFLY = ("--attach", "--duration=1s")


def is_profiled(app):
    """Its connection has lasted, so it is past the opening requests."""
    first = sockets(app, psutil.CONN_ESTABLISHED)
    time.sleep(1.5 * bool(first))
    return first and first == sockets(app, psutil.CONN_ESTABLISHED)


@pytest.mark.parametrize(("mode", "kind"), [("leak", None), ("buffers", "Buffer")])
def test_the_function_is_named_and_the_port_is_closed_again(start, mode, kind):
    app = start(*node_shop(mode, "--no-turbo-inlining"))
    found = memwatchdog_json("blame", app.pid, *ATTACH)
    assert (found["finding"], found["objects"][0]["type"]) == ("leak", kind)
    assert found["source"]["file"].endswith("runtimes/shop.js")
    assert (found["source"]["function"], found["source"]["line"]) == (
        "remember",
        marked("shop.js", "leaks"),
    )
    assert found["runtime"]["version"]
    assert not sockets(app)
    assert app.ask("alive") == "alive"


def test_a_full_cache_is_no_leak_and_an_inspector_that_was_open_stays_open(start):
    app = start(*node_shop("cache", f"--inspect={free_port()}"))
    found = memwatchdog_json("blame", app.pid, "--attach", "--duration=4s")
    assert (found["objects"], found["culprits"]) == ([], [])
    assert "full collections" in " ".join(found["notes"])
    assert sockets(app)


def test_without_the_flag_node_is_spared_and_the_flag_is_offered(start):
    found = memwatchdog_json("blame", start(*node_shop("buffers")).pid, "--duration=6s")
    assert (found["runtime"]["name"], found["culprits"]) == ("node", [])
    assert "--attach" in found["remedy"]


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (["handler"], "handles SIGUSR1 itself"),
        (["cache", "--heapsnapshot-signal=SIGUSR1"], "--heapsnapshot-signal"),
        (["cache", "--inspect-port=0.0.0.0:0"], "listen beyond this machine"),
    ],
)
def test_the_signal_is_not_sent_where_it_would_do_harm(start, command, reason):
    app = start(*node_shop(*command))
    assert reason in memwatchdog_json("blame", app.pid, *BRIEFLY)["remedy"]
    assert app.ask("alive") == "alive"
    assert not sockets(app)


def test_a_port_that_another_process_holds_is_never_connected_to(start):
    with socket.create_server(("127.0.0.1", 0)) as other:
        app = start(*node_shop("cache", f"--inspect-port={other.getsockname()[1]}"))
        assert "Another process has" in memwatchdog_json("blame", app.pid, *BRIEFLY)["remedy"]
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


@pytest.mark.parametrize("attendant_too", [False, True])
def test_the_port_closes_once_we_are_killed(start, attendant_too):
    app = start(*node_shop("cache"))
    with attached(app, "--duration=10m") as blame:
        wait_for(lambda: is_profiled(app) if attendant_too else sockets(app))
        kill_all(blame, children=attendant_too)
    wait_for(lambda: not sockets(app))
    assert app.ask("alive") == "alive"


def test_a_program_that_exits_is_not_held_up_by_us(start):
    app = start(*node_shop("cache"))
    with attached(app, "--duration=10m"):
        wait_for(lambda: is_profiled(app))
        app.stdin.close()
        assert app.wait(30) == 0
