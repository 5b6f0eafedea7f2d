"""Which processes the daemon watches, as they come and go."""

import os
import re
import shutil
import signal
import sys
from pathlib import Path

from tests.support.daemon import QUICK, leaker, target
from tests.support.tools import need, need_root, wait_for

LONG_NAME = "inference-server-with-a-long-name"


def test_every_matcher(start, daemon, tmp_path):
    program = Path(shutil.copy(leaker(), tmp_path / LONG_NAME))
    app = start(program, "idle", 0, f"--model={tmp_path.name}")
    start(shutil.copy(leaker(), tmp_path / f"{LONG_NAME}-2"), "idle", 0)
    start(leaker(), "idle", 0, LONG_NAME, program)
    (tmp_path / "app.pid").write_text(f"\ufeff{app.pid}\r\n")
    cgroup = Path(f"/proc/{app.pid}/cgroup").read_text().split("\n")[0].split(":", 2)[2]
    matching = {
        "comm": {"comm": LONG_NAME},
        "exe": {"exe": program},
        "exe's name": {"exe": LONG_NAME},
        "cmdline": {"cmdline": f"--model={re.escape(tmp_path.name)}$"},
        "pid": {"pid": app.pid},
        "pidfile": {"pidfile": tmp_path / "app.pid"},
        "user": {"comm": LONG_NAME, "user": os.getuid()},
        "cgroup": {"comm": LONG_NAME, "cgroup": cgroup},
    }
    failing = {
        "another user": {"comm": LONG_NAME, "user": os.getuid() + 1},
        "another cgroup": {"comm": LONG_NAME, "cgroup": "/no/such"},
        "another unit": {"comm": LONG_NAME, "systemd_unit": "no-such"},
        "the daemon itself": {"cmdline": re.escape(f"{tmp_path}/config.toml")},
    }
    watchdog = daemon(QUICK + "".join(target(n, **k) for n, k in (matching | failing).items()))

    wait_for(lambda: len(watchdog.status()["processes"]) >= len(matching))
    watchdog.ticks(app.pid, 5)

    found = {(p["target"], p["pid"], p["name"]) for p in watchdog.status()["processes"]}
    assert found == {(name, app.pid, LONG_NAME) for name in matching}
    for name in failing:
        assert len(watchdog.events("target matches nothing", target=name)) == 1
        assert watchdog.metric("target_processes", target=name) == 0


def test_a_target_starts_late_turns_zombie_and_restarts(leak, daemon):
    watchdog = daemon(QUICK, "--name", "late-starter")
    first = leak("idle", 0, name="late-starter")
    watchdog.process(first.pid)

    first.kill()  # Nobody waits for it, so it stays a zombie.
    watchdog.expect("process ended", pid=first.pid)
    second = leak("idle", 0, name="late-starter")
    watchdog.process(second.pid)

    assert watchdog.pids() == {second.pid}
    assert f'pid="{first.pid}"' not in watchdog.metrics()


def test_an_exec_starts_a_new_series_and_a_rename_is_noticed(leak, daemon):
    app = leak("idle", 0)
    watchdog = daemon(QUICK + target(pid=app.pid) + target("renamed", comm=f"new-{app.pid}"))
    watchdog.ticks(app.pid, 3)

    assert app.ask(f"exec {leaker('successor')}") == "ready"
    watchdog.expect("watching", name="successor")
    assert "another program" in watchdog.expect("process ended")["cause"]

    app.ask(f"name new-{app.pid}")
    watchdog.expect("watching", target="renamed")


def test_children_have_their_own_series_and_outlive_their_parent(leak, daemon):
    parent = leak("idle", 0)
    watchdog = daemon(
        QUICK + target("family", pid=parent.pid, children=True) + target("alone", pid=parent.pid)
    )
    child = int(parent.ask("fork"))
    watchdog.process(child)
    assert watchdog.pids("family") == {parent.pid, child}
    assert watchdog.pids("alone") == {parent.pid}

    parent.kill()
    watchdog.expect("process ended", target="family", pid=parent.pid)
    watchdog.ticks(child, 5)
    assert watchdog.pids() == {child}


def test_a_reused_pid_is_a_new_process(daemon):
    need_root("choosing a pid")
    script = """
        "$@" & daemon=$!
        trap 'kill $daemon; wait $daemon; exit' TERM
        while read -r line; do
            [ -z "$app" ] || { kill -9 $app; wait $app; } 2>/dev/null
            echo 4999 > /proc/sys/kernel/ns_last_pid
            sleep 600 & app=$!
        done
        kill $daemon; wait $daemon
    """
    private = (need("unshare"), "--pid", "--fork", "--mount-proc", "--kill-child")
    prefix = (*private, "sh", "-c", script, "sh")
    watchdog = daemon(QUICK + target(pid=5000), prefix=prefix, stdin=-1)
    print(file=watchdog.stdin, flush=True)
    before = watchdog.process(5000, lambda p: p["name"] == "sleep" and p["samples"] >= 20)

    lives = len(watchdog.events("watching"))
    print(file=watchdog.stdin, flush=True)
    watchdog.expect("watching", count=lives + 1, pid=5000)

    assert watchdog.process(5000)["samples"] < before["samples"]
    watchdog.stdin.close()
    watchdog.wait()


def test_with_no_targets_it_watches_the_largest_and_attaches_to_none(start, daemon):
    hog = "import sys; kept = b'x' * 300 * 2**20; print('ready', flush=True); sys.stdin.read()"
    large, small = start(sys.executable, "-c", hog), start(leaker(), "idle", 0)
    watchdog = daemon('largest = 8\ninterval = "200ms"\n')

    watchdog.process(large.pid)

    watched = watchdog.pids()
    assert len(watched) <= 8
    assert watched.isdisjoint({small.pid, watchdog.pid})
    assert watchdog.metric("captures_total") is None


def test_past_the_cap_it_says_so(leak, daemon):
    for _ in range(5):
        leak("idle", 0, name="one-of-many")
    watchdog = daemon("max_processes = 3\n" + QUICK + target(comm="one-of-many"))

    assert watchdog.expect("too many processes")["left_out"] == 2
    assert watchdog.metric("target_processes") == 3
    assert watchdog.metric("target_skipped_processes") == 2


def test_an_unreadable_target_is_still_judged_and_says_so_once(start, daemon):
    need_root("starting another user's process")
    as_nobody = (need("setpriv"), "--reuid", "65534", "--inh-caps", "+dac_read_search")
    app = start(*as_nobody, "--ambient-caps", "+dac_read_search", leaker(), "heap", 10**6)
    watchdog = daemon(QUICK + target(pid=app.pid), prefix=("setpriv", "--bounding-set=-sys_ptrace"))

    watchdog.expect("leak detected")

    (warning,) = watchdog.events("target cannot be read")
    assert "CAP_SYS_PTRACE" in warning["remedy"]
    assert watchdog.metric("target_unreadable_processes") == 1
    assert watchdog.metric("region_bytes") is None


def test_a_stopped_target_is_left_stopped(leak, daemon):
    app = leak("idle", 0)
    app.send_signal(signal.SIGSTOP)
    watchdog = daemon(QUICK + target(pid=app.pid))

    watchdog.ticks(app.pid, 5)

    assert Path(f"/proc/{app.pid}/stat").read_text().split()[2] == "T"
