"""The long trials of a live server. Each prints its figures, or the bound that it missed.

python benchmarks/soak/run.py REPOSITORY [TRIAL ...]
"""

import asyncio
import sys
from pathlib import Path

from endurance import mixed, repeated
from faults import faults, pauses
from fuzz import fuzz
from overload import burst, connections, limits, mixed_sizes, slowdown, sustained

UNDER_LOAD = burst, sustained, mixed_sizes, slowdown, connections, limits
TRIALS = {each.__name__: each for each in (*UNDER_LOAD, faults, pauses, fuzz, repeated, mixed)}


def main(repository: str, *names: str) -> None:
    missed = []
    for name in names or TRIALS:
        try:
            print(f"{name}: {asyncio.run(TRIALS[name](Path(repository)))}", flush=True)
        except SystemExit as miss:
            print(f"{name}: {miss}", flush=True)
            missed.append(name)
    sys.exit(f"These trials missed their bounds: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
