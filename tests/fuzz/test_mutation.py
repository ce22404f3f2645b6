"""A damaged file is read or refused; it never crashes the reader, the passes or a target."""

import random

import mutation
import pytest


@pytest.mark.parametrize("count", [40, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("format", mutation.FORMATS)
def test_damaged_files_are_read_or_refused(format, count, tmp_path):
    samples, rng, accepted = mutation.samples(format), random.Random(count), 0
    for trial in range(count):
        ((files, dims),) = rng.choices(samples, [1 / (500 + sum(map(len, files))) for files, _ in samples])
        damaged = rng.randrange(len(files))
        files = [mutation.mutate(format, file, rng) if i == damaged else file for i, file in enumerate(files)]
        accepted += mutation.read(files, dims, tmp_path, "cpp" if trial % 4 == 0 else None)
    assert 0 < accepted < count
