"""With no targets, sorts processes into services and gives those names that a person knows."""

from collections.abc import Iterable, Mapping
from itertools import count

from memwatchdog.probe.languages import is_interpreter
from memwatchdog.probe.matching import Candidate

_MAX_ANCESTORS = 64
_LAUNCHERS = {"sh", "ash", "bash", "dash", "sleep", "tini", "dumb-init", "catatonit"}
"""They run before a container's own program does, and must not give it their name."""


class Grouping:
    """A service is a pod's container, a unit, a container, or else a parent with its workers.

    A process keeps its service's name for as long as it runs, also when its parent has gone.
    """

    def __init__(self, own_unit: str | None) -> None:
        """What shares our own unit or container is a machine to us, and not one service."""
        self._own_unit = own_unit
        self._names: dict[tuple[int, int], str] = {}

    def names(self, pids: Iterable[int], known: Mapping[int, Candidate]) -> dict[int, str]:
        """Return the service of each of these pids. `known` has their ancestors too."""
        running = {_identity(found) for found in known.values()}
        self._names = {key: name for key, name in self._names.items() if key in running}
        taken = set(self._names.values())
        names = {}
        in_pod = 1 in known and known[1].is_pod_sandbox
        for found in sorted((known[pid] for pid in pids), key=lambda one: one.stat.start_ticks):
            family = _family(found, known)
            inherited = (self._names[key] for key in map(_identity, family) if key in self._names)
            name = next(inherited, None)
            if not name and in_pod and self._other_unit(found):
                root, name = self._name_in_pod(found, known, taken)
                name = self._names.setdefault(_identity(root), name)
            name = name or self._new_name(family[-1], taken)
            taken.add(name)
            self._names |= dict.fromkeys(map(_identity, family), name)
            names[found.pid] = name
        return names

    def _other_unit(self, found: Candidate) -> str | None:
        return found.unit if found.unit != self._own_unit else None

    def _new_name(self, root: Candidate, taken: set[str]) -> str:
        if labels := dict(root.labels):
            return "/".join(labels[key] for key in ("namespace", "pod", "container"))
        if unit := self._other_unit(root):
            return unit
        name = root.script or root.name
        return f"{name} ({root.pid})" if name in taken else name

    def _name_in_pod(
        self, found: Candidate, known: Mapping[int, Candidate], taken: set[str]
    ) -> tuple[Candidate, str]:
        """A sidecar sees only containers' ids, and those change at each restart.

        So a container is named for its largest program. Return that, and the name.
        """
        beside = [one for one in known.values() if one.unit == found.unit]
        programs = [one for one in beside if one.name not in _LAUNCHERS] or beside
        named = (self._names[key] for key in map(_identity, programs) if key in self._names)
        root = _family(max(programs, key=lambda one: one.stat.rss_pages), known)[-1]
        name = root.script or root.name
        free = (one for n in count(1) if (one := f"{name} ({n})" if n > 1 else name) not in taken)
        return root, next(named, None) or next(free)


def _identity(found: Candidate) -> tuple[int, int]:
    """It changes when the process runs another program. Where that is hidden, its name tells."""
    stat = found.stat
    return found.pid, hash((stat.start_ticks, stat.image if stat.shows_image else found.name))


def _family(found: Candidate, known: Mapping[int, Candidate]) -> list[Candidate]:
    """Return the process, and each ancestor whose worker it is."""
    family = [found]
    while len(family) < _MAX_ANCESTORS:
        parent = known.get(family[-1].stat.parent_pid)
        if not parent or not _is_worker(family[-1], parent):
            break
        family.append(parent)
    return family


def _is_worker(child: Candidate, parent: Candidate) -> bool:
    """It was forked, or is the same program started again, or is a runtime's spawned worker."""
    if (child.unit, child.labels) != (parent.unit, parent.labels):
        return False
    if child.stat.shows_image and child.stat.image == parent.stat.image:
        return True
    if is_interpreter(child.name) and child.script is None:
        return child.is_spawned_worker
    return (child.script or child.name) == (parent.script or parent.name)
