"""How the time and memory of reading a catalogue, and of `synthesize`, grow with its rows.

python benchmarks/speed/large_catalogues.py PLACES.jsonl

The places are repeated under other names, and a fiftieth get a category that few others have, so
that the words and the categories grow with the rows too.
"""

import csv
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random

from h2ce.data.files.catalogue import read_catalogue

READ = """
import sys, pathlib
from h2ce.data.files.catalogue import read_catalogue
read_catalogue(pathlib.Path(sys.argv[1]))
"""


def write(source: Path, path: Path, rows: int) -> None:
    random, places = Random(0), read_catalogue(source)
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["Name", "Category", "Address", "Latitude", "Longitude", "Rating"])
        for place in random.choices(places, k=rows):
            word = "".join(random.choices("aeioubdgklmnprst", k=7))
            rare = [f"trade {random.randrange(rows // 200)}"] if random.random() < 0.02 else []
            categories = ", ".join(rare + place["categories"])
            numbers = place["lat"], place["lon"], round(random.uniform(1, 5), 1)
            table.writerow([f"{place['name']} {word}", categories, place.get("address"), *numbers])


def measured(*arguments: str | Path) -> str:
    process = subprocess.Popen([sys.executable, *arguments], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def main(source: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for rows in (2_000, 20_000, 200_000):
            write(Path(source), path := Path(folder, f"{rows}.csv"), rows)
            drawing = measured("-m", "h2ce", "synthesize", path, "-o", path.with_suffix(".jsonl"))
            print(f"{rows:,} rows: read {measured('-c', READ, path)}; synthesize {drawing}")


if __name__ == "__main__":
    main(*sys.argv[1:])
