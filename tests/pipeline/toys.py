"""Studies whose replicates take microseconds, and ways to run and compare them."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline import Study, Truth

HALSIM = str(Path(sys.executable).with_name("halsim"))
QUIETLY = {"report": False, "progress": False}


def generate(rng, n, sigma=1.0):
    return rng.normal(1.0, sigma, n)


def mean(data, rng):
    return {"estimate": data.mean(), "se": data.std(ddof=1) / len(data) ** 0.5}


def halves(data, rng):
    first, second = np.array_split(rng.permutation(data), 2)
    return {
        "first": {**mean(first, rng), "size": len(first)},
        "second": {"estimate": second.mean(), "lower": second.min(), "upper": second.max()},
    }


def median(data):
    return np.median(data)


MEANS = Study(
    name="means",
    generate=generate,
    methods={"mean": mean, "halves": halves},
    grid={"n": [10, 40], "sigma": [1.0, 2.5]},
    truth=lambda sigma: Truth(1.0, efficiency_bound=sigma**2),
    replicates=30,
    seed=1,
)


def means(**changes):
    return replace(MEANS, **changes)


def uniform(rng):
    return rng.random()


def troubled(u, rng):
    """Each tenth of the unit interval below 0.6 has its own way to fail."""
    if u < 0.1:
        raise ArithmeticError(f"no luck at {u}")
    if u < 0.2:
        return {"estimate": np.nan, "se": 1.0}
    if u < 0.3:
        os.kill(os.getpid(), signal.SIGSEGV)
    if u < 0.4:
        os.kill(os.getpid(), signal.SIGKILL)
    if u < 0.5:
        time.sleep(3600)
    if u < 0.6:
        raise MemoryError
    return {"estimate": u, "se": None if u < 0.8 else 0.1}


def steady(u, rng):
    return {"estimate": u, "draw": rng.random()}


def assert_same_numbers(left, right):
    import xarray as xr

    xr.testing.assert_equal(left.drop_vars("seconds"), right.drop_vars("seconds"))


def halsim(*arguments, cwd=None, status=0):
    """Run the installed command, and return what it printed."""
    done = subprocess.run(
        [HALSIM, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def wait_until(condition, pause=0.02, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause)
    return value


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
