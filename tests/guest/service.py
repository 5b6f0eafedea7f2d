"""The installed service in a systemd guest, and other users' services for it to watch."""

import json
import re
import time

from tests.guest.machines import PATIENCE_S

MANAGE = "/opt/memwatchdog/current/deploy/install.sh"
SETTINGS = "/etc/memwatchdog/config.toml"
GRANTED = "/etc/systemd/system/memwatchdog.service.d"
BRISK = 'interval = "1s"\n[detect]\nmin_duration = "20s"\n'
"""The start of a settings file under which a leak shows in half a minute."""


class Service:
    def __init__(self, guest):
        self.guest, self._apps, self._cursor = guest, [], ""

    def app(self, name, command, *properties, user="app"):
        """Run a specimen as a service, and return its pid."""
        self._apps.append(name)
        options = " ".join(f"-p '{setting}'" for setting in (f"User={user}", *properties))
        script = f"exec /opt/specimens/{command} <>/opt/specimens/input"
        self.guest.run(f"systemd-run -q --collect --unit {name} {options} sh -c '{script}'")
        return self.pid(name)

    def stop_apps(self):
        if self._apps:
            self.guest.attempt(f"systemctl stop {' '.join(self._apps)}")
        self._apps.clear()

    def show(self, name, unit="memwatchdog"):
        return self.guest.run(f"systemctl show --value -p {name} {unit}")

    def pid(self, unit="memwatchdog"):
        return int(self.show("MainPID", unit))

    def write(self, settings):
        self.guest.run(f"cat >{SETTINGS} <<'END'\n{settings}\nEND")

    def start(self, settings, *grants):
        """Run with these settings and only these grants, and read the log from here on.

        A restart takes half a minute of emulation, so a reload does where it can.
        """
        self.write(settings)
        self._cursor = self.guest.run("journalctl -n 0 -q --show-cursor").split()[-1]
        files = self.guest.run(f"systemctl is-active memwatchdog && ls {GRANTED} 2>&- || true")
        if files.startswith("active") and set(re.findall(r"grant-(.*).conf", files)) == set(grants):
            self.guest.run("systemctl reload memwatchdog")
            self.expect("reloaded")
            return
        self.guest.run(f"systemctl stop memwatchdog; rm -rf {GRANTED} /var/lib/memwatchdog/*")
        restart = "systemctl daemon-reload; systemctl start memwatchdog"
        self.guest.run(f"{MANAGE} grant {' '.join(grants)}" if grants else restart)

    def journal(self):
        after = f"--after-cursor '{self._cursor}'" if self._cursor else ""
        return self.guest.run(f"journalctl -u memwatchdog -o cat {after}")

    def events(self, event, **fields):
        wanted = {"event": event, **fields}.items()
        events = (json.loads(line) for line in self.journal().split("\n") if line[:1] == "{")
        return [one for one in events if wanted <= one.items()]

    def expect(self, event, **fields):
        """Wait until the daemon has logged an event, and return it."""
        return self._await(lambda: self.events(event, **fields), f"{event} {fields}")[0]

    def status(self):
        return self.guest.json("curl -sSf http://127.0.0.1:19256/status")

    def process(self, pid, when=lambda process: True):
        """Wait until the process is in /status and `when` holds for it."""
        return self._entry("processes", "pid", pid, when)

    def judged(self, name, when):
        """Wait until the service of that name is in /status and `when` holds for it."""
        return self._entry("services", "name", name, when)

    def _entry(self, section, key, value, when):
        def found():
            return next((e for e in self.status()[section] if e[key] == value and when(e)), None)

        return self._await(found, f"{value} among the {section}")

    def _await(self, condition, what):
        deadline = time.monotonic() + PATIENCE_S
        while not (result := condition()):
            assert time.monotonic() < deadline, f"no {what} in {self.status()}\n{self.journal()}"
            time.sleep(5)
        return result
