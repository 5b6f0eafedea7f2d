"""What each rule is for: the scores that change when it is left out. Exits 1 if none does.

python -m benchmarks.detection.ablation [--sets SET,SET] [RULE...]
"""

import argparse
import sys
from collections.abc import Iterator
from unittest.mock import patch

from benchmarks.detection import cases, scores
from memwatchdog.analysis.rules import confirmation, ending, steady
from memwatchdog.analysis.rules.daily import DailyRise
from memwatchdog.analysis.rules.results import at_least
from memwatchdog.analysis.rules.steady import SteadyRise
from memwatchdog.analysis.rules.steps import StepRise
from memwatchdog.model.units import MINUTE

LISTS = (
    (SteadyRise, "rules"),
    (steady, "NOISE_MEASURES"),
    (StepRise, "rules"),
    (DailyRise, "rules"),
    (confirmation, "RULES"),
    (ending, "RULES"),
)
SETS = "tuning,development,field,synthetic,fills,days"
"""Those that the rules were fitted to."""
NOTICEABLE_S = MINUTE / 2


def without(name: str) -> Iterator[tuple[object, str, tuple]]:
    """Yield each list that has the rule, as it is without it. A pattern keeps its length."""
    for owner, attribute in LISTS:
        rules = getattr(owner, attribute)
        others = tuple(rule for rule in rules if rule.__name__ != name)
        if len(others) < len(rules):
            passes = (lambda _: at_least(name, "", 0, 0),) if attribute == "rules" else ()
            yield owner, attribute, others + passes


def summary(series: list[cases.Case]) -> dict[str, float]:
    score = scores.Score(scores.memwatchdog, series, 10)
    return {
        "missed": len(score.missed) + len(score.early),
        "false alarms": len(score.false_alarms),
        "repeated": len(score.repeated),
        "unconfirmed": score.leaks - len(score.confirmed),
        "wrongly confirmed": len(score.falsely_confirmed),
        "slow to clear": sum(s > scores.LONGEST_CLEARING_S for s in score.times_to_clear.values()),
        "half minutes of mean delay": sum(score.delays.values()) / len(score.delays) / NOTICEABLE_S,
    }


def harm(name: str, series: list[cases.Case], before: dict[str, float]) -> list[str]:
    patches = [patch.object(*change) for change in without(name)]
    for each in patches:
        each.start()
    try:
        after = summary(series)
    finally:
        patch.stopall()
    return [
        f"{after[key] - old:+.0f} {key}" for key, old in before.items() if after[key] >= old + 1
    ]


def main() -> None:
    names = [rule.__name__ for owner, attribute in LISTS for rule in getattr(owner, attribute)]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rules", nargs="*", metavar="RULE", help=f"of {', '.join(names)}")
    parser.add_argument("--sets", default=SETS, help="tried in order, until one gets worse")
    arguments = parser.parse_args()
    unproven = list(dict.fromkeys(arguments.rules or names))
    for group in arguments.sets.split(","):
        series = cases.load(group)
        before = summary(series)
        for name in unproven.copy():
            if worse := harm(name, series, before):
                print(f"{name:<20} {group}: {', '.join(worse)}", flush=True)
                unproven.remove(name)
    for name in unproven:
        print(f"{name:<20} MISSED: no score is worse without it")
    sys.exit(bool(unproven))


if __name__ == "__main__":
    main()
