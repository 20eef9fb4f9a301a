"""Run the steps of docs/clicks.md as they are printed, on a simulated log of so many pages.

    python benchmarks/clicks_in_a_city/recipe.py WORKLOAD WORK PAGES...

WORKLOAD is what benchmarks/retrieved/build.py wrote. Run it again to resume. Each step's output,
processor time and peak memory are kept in WORK/PAGES/steps.json, which judging.py reads.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from crowd import Crowd, events, is_never_logged, write_lines

GUIDE = Path(__file__).parents[2] / "docs/clicks.md"
TRUE_BIAS, HELD_OUT_PAGES, TEST_PAGES = 1.2, 300, 800
STEPS_FILE = "steps.json"


def printed_steps() -> list[str]:
    block = GUIDE.read_text().partition("## The steps")[2].split("```")[1]
    return re.findall(r"(?m)^h2ce .*", re.sub(r"\\\n\s*", "", block))


def simulate(crowd: Crowd, folder: Path, pages: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    crowd.write_catalogue(folder / "places.csv")
    logged = [each for each in crowd.requests if not is_never_logged(each)]
    logs = {"train": pages, "held-out": HELD_OUT_PAGES, "test": TEST_PAGES}
    for name, count in logs.items():
        visits = crowd.visits(count, name, crowd.requests if name == "test" else logged)
        write_lines(folder / f"{name}.ndjson", events(visits, TRUE_BIAS, name))


def measured(command: list[str], folder: Path) -> dict[str, Any]:
    """Processor time counts, and not the clock's, so that other work on the machine does not."""
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    print(output, flush=True)
    if status:
        raise SystemExit(f"{shlex.join(command)} failed")
    seconds, megabytes = round(usage.ru_utime + usage.ru_stime, 1), usage.ru_maxrss // 1024
    return {"cpu_seconds": seconds, "peak_mb": megabytes, "output": output}


def run_steps(folder: Path) -> None:
    file, steps = folder / STEPS_FILE, printed_steps()
    done = json.loads(file.read_text()) if file.exists() else {}
    for other in folder.parent.glob(f"*/{STEPS_FILE}"):  # The first step is the same at any size.
        if steps[0] not in done and (first := json.loads(other.read_text()).get(steps[0])):
            shutil.copytree(other.parent / "before", folder / "before", dirs_exist_ok=True)
            done[steps[0]] = first
    for step in steps:
        if step not in done:
            print(f"$ {step}", flush=True)
            done[step] = measured(shlex.split(step), folder)
            file.write_text(json.dumps(done))


if __name__ == "__main__":
    users = Crowd(Path(sys.argv[1]))
    for size in sys.argv[3:]:
        simulate(users, own := Path(sys.argv[2], size), int(size))
        run_steps(own)
