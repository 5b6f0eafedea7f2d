"""The program's entry point. A capture is prepared before the command line is even loaded."""

import sys

from memwatchdog.launch import prepare_capture, spare_the_collector

_CAPTURING_COMMANDS = ("blame", "doctor", "dump")


def main() -> None:
    spare_the_collector()
    if sys.argv[1:2] and sys.argv[1] in _CAPTURING_COMMANDS:
        prepare_capture()
    from memwatchdog import cli

    cli.main(prog_name="memwatchdog")


if __name__ == "__main__":
    main()
