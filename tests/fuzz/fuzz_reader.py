"""Fuzzes one reader with atheris: python tests/fuzz/fuzz_reader.py FORMAT FOLDER [libFuzzer's flags]

For example, with `-max_total_time=600`. It goes on after a finding, and keeps one file for each place that failed in
FOLDER/findings. Naming such a file in place of the flags replays it.
"""

import random
import sys
import traceback
import warnings
import zlib
from pathlib import Path

import atheris

sys.path.append(str(Path(__file__).parents[1] / "support"))
format, folder, flags = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]

with atheris.instrument_imports(include=["nn2code"]):
    import mutation

    __import__(f"nn2code.frontends.{format}.outline")

SAMPLES = mutation.samples(format, everything=True)
PLACES = [(files, dims, i) for files, dims in SAMPLES for i in range(len(files))]
TARGETS = [None] * 12 + ["cpp", "numpy", "acl-neon", "cuda"]  # writing a folder is slow


def place_of(data):
    """The first two bytes choose a file of a sound model, and the rest takes its place."""
    return PLACES[int.from_bytes(data[:2], "little") % len(PLACES)]


def read(data):
    files, dims, place = place_of(data)
    target = TARGETS[zlib.crc32(data) % len(TARGETS)]
    try:
        mutation.read([data[2:] if i == place else file for i, file in enumerate(files)], dims, folder, target)
    except Exception as error:
        frame = [f for f in traceback.extract_tb(error.__traceback__) if "site-packages" not in f.filename][-1]
        finding = folder / "findings" / f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.name}"
        if not finding.exists():
            finding.write_bytes(data)
            finding.with_suffix(".txt").write_text(traceback.format_exc())


def mutate(data, most, seed):
    rng = random.Random(seed)
    if rng.random() < 0.5:  # from the sound file, since the editor's own parser does not survive a damaged one
        files, _, place = place_of(data)
        changed = mutation.mutate(format, files[place], rng)
    else:
        changed = mutation.damage(data[2:], rng) if rng.random() < 0.6 else atheris.Mutate(data[2:], most - 2)
    return (data[:2] + changed)[:most]


warnings.simplefilter("ignore")
for name in ("inputs", "findings"):
    (folder / name).mkdir(parents=True, exist_ok=True)
for number, (files, _, place) in enumerate(PLACES):
    (folder / "inputs" / f"sample{number}").write_bytes(number.to_bytes(2, "little") + files[place])
limits = ["-timeout=120", "-rss_limit_mb=1500", f"-artifact_prefix={folder}/findings/"]
inputs = [str(folder / "inputs")] if all(flag.startswith("-") for flag in flags) else []
atheris.Setup([sys.argv[0], *limits, *flags, *inputs], read, custom_mutator=mutate)
atheris.Fuzz()
