"""The long trials of a live server. Each prints its figures, or ends the run with its fault.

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
    for name in names or TRIALS:
        print(f"{name}: {asyncio.run(TRIALS[name](Path(repository)))}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
