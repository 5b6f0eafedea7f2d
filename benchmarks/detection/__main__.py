"""Print the detector's scores beside those of a PromQL-style rule.

python -m benchmarks.detection [--faults] [SET...]
"""

import argparse
from statistics import median

from benchmarks.detection import cases, scores
from memwatchdog.model.units import MINUTE

SETS = (*cases.RECORDED, "synthetic")
ROW = "{:<12} {:>5} {:<12} {:>5} {:>7} {:>6} {:>6} {:>9} {:>9} {:>13}"
TITLES = "set", "every", "detector", "F1", "found", "false", "early", "repeated", "delay"


def figures(score: scores.Score) -> list[object]:
    leaks = len(score.delays) + len(score.missed) + len(score.early)
    errors = score.rate_errors.values()
    return [
        f"{score.f1:.2f}",
        f"{len(score.delays)}/{leaks}",
        *map(len, (score.false_alarms, score.early, score.repeated)),
        f"{score.median_delay / MINUTE:.1f} min",
        f"{median(errors):.0%} to {max(errors):.0%}",
    ]


def print_faults(score: scores.Score) -> None:
    rates = [f"{name} {error:.0%}" for name, error in score.rate_errors.items() if error > 0.15]
    faults = {
        "missed": score.missed,
        "false": score.false_alarms,
        "early": score.early,
        "repeated": score.repeated,
        "rate": rates,
    }
    for kind, names in faults.items():
        if names:
            print(f"    {kind}: {', '.join(names)}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Score the detector at its default settings.")
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"of {', '.join(SETS)}")
    parser.add_argument("--faults", action="store_true", help="name the series that went wrong")
    arguments = parser.parse_args()
    print(ROW.format(*TITLES, "rate error"))
    for name in arguments.sets or SETS:
        series = list(
            cases.synthetic(range(100, 110)) if name == "synthetic" else cases.recorded(name)
        )
        for interval in (1, 5, 10):
            for detector in (scores.memwatchdog, scores.deriv):
                score = scores.Score(detector, series, interval)
                print(ROW.format(name, f"{interval} s", detector.__name__, *figures(score)))
                if arguments.faults and detector is scores.memwatchdog:
                    print_faults(score)


main()
