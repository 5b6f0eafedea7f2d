"""Starts a leaking service, its healthy twin and the daemon, and tells what the daemon finds."""

import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

SERVICE = [sys.executable, str(Path(__file__).with_name("service.py"))]
MEMWATCHDOG = [sys.executable, "-m", "memwatchdog"]
PATIENCE_S = 120
SETTINGS = """
listen = "127.0.0.1:0"
interval = "250ms"

[detect]
min_duration = "12s"  # 15m by default

[capture]
blame_duration = "10s"

[[targets]]
name = "leaky"
pid = {leaky}
limit = "512MiB"
capture = ["blame", "heap", "core"]

[[targets]]
name = "healthy"
pid = {healthy}
"""
STORY = {
    "started": "The daemon watches both. Metrics: {url}/metrics",
    "leak detected": "ALERT {target}: {summary}",
    "incident saved": "Tracing its allocations and taking a core, while it runs on...",
    "evidence captured": "Captured {method}. {detail}",
    "capture refused": "No {method} here. {detail}",
    "capture failed": "No {method} here. {detail}",
}


@contextmanager
def running(*argv: str, **options: object) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(argv, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def follow(daemon: subprocess.Popen) -> tuple[str, Path]:
    """Retell the daemon's log until the last capture is in. Return its URL and the incident."""
    started, seen = time.monotonic(), {}
    for line in daemon.stderr:
        if not line.startswith("{"):
            sys.exit(line)
        event = {"detail": ""} | json.loads(line)
        seen |= event
        if story := STORY.get(event["event"]):
            print(f"{time.monotonic() - started:4.0f} s  {story.format(**event)}", flush=True)
        if event.get("method") == "core":
            return seen["url"], Path(seen["incident"])
    sys.exit("The daemon ended before it had found the leak.")


def main() -> None:
    state = Path(tempfile.mkdtemp(prefix="memwatchdog-demo-"))
    print("Two copies of examples/service.py compress responses with zlib.")
    print("One of them never calls deflateEnd. This takes about half a minute.\n", flush=True)
    with ExitStack() as stack:
        leaky = stack.enter_context(running(*SERVICE, "--leak"))
        healthy = stack.enter_context(running(*SERVICE))
        settings = state / "config.toml"
        settings.write_text(SETTINGS.format(leaky=leaky.pid, healthy=healthy.pid))
        run = ("run", "--config", str(settings), "--state-dir", str(state))
        daemon = stack.enter_context(running(*MEMWATCHDOG, *run, stderr=subprocess.PIPE))
        deadline = threading.Timer(PATIENCE_S, daemon.terminate)
        deadline.start()
        stack.callback(deadline.cancel)
        url, incident = follow(daemon)
        print("\n$ memwatchdog status", flush=True)
        subprocess.run([*MEMWATCHDOG, "status", "--url", url], check=True)
    print(f"\nEvidence: {', '.join(sorted(path.name for path in incident.iterdir()))}")
    print(f"Open {incident / 'report.html'}")
    found = json.loads((incident / "incident.json").read_text())
    for blamed in found["blamed"][:1]:
        print(f"\nThe leak is in {blamed['library']}, reached through {blamed['function']}.")
    if source := found["source"]:
        print(f"It is called at {source['file']}:{source['line']}, in {source['function']}.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
