"""How long `imagekit --help` takes, and the slowest `--help` of any command. The goal is under 0.3 s.

python benchmarks/startup.py [--runs N]
"""

import argparse
import sys

from timing import IMAGEKIT, measure, print_timings

from imagekit.cli.main import COMMANDS

GOAL = 0.3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=9)
    runs = parser.parse_args().runs
    commands = {name: measure([*IMAGEKIT, name, "--help"], runs) for name in COMMANDS}
    slowest = max(commands, key=lambda name: commands[name].cpu)
    timings = {
        "`python -c pass`, the floor": measure([sys.executable, "-c", "pass"], runs),
        "`imagekit --help`": measure([*IMAGEKIT, "--help"], runs),
        f"`imagekit {slowest} --help`, the slowest command": commands[slowest],
    }
    print_timings(timings, runs, GOAL)


if __name__ == "__main__":
    main()
