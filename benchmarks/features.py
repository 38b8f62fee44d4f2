"""Time and peak memory of each feature, at a usual size and at ten times that, and of the commands.

python benchmarks/features.py [sizes] [kinds] [large] [commands] [million]
"""

import multiprocessing
import os
import resource
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from harness import header, row, timed, warm_up
from tables import curved

import hal

Feature = Callable[[int], Callable[[], Any]]


def regression(n: int, p: int = 5, kind: str = "plain", **options: Any) -> Callable[[], Any]:
    X, y, _ = curved(1, n, p, options.get("family", "gaussian"), kind)
    return partial(hal.HALRegressor(**options).fit, X, y)


def prediction(n: int) -> Callable[[], Any]:
    return partial(regression(1000)().predict, curved(2, 100 * n, 5)[0])


def density(n: int, p: int = 3) -> Callable[[], Any]:
    X, y, _ = curved(1, n, p or 3)
    return partial(hal.HALDensity().fit, X if p else None, y)


def target(n: int, name: str) -> Callable[[], Any]:
    """The default estimate and then every other method."""
    X, y, _ = curved(1, n, 3)
    dose = X[:, 0] + np.random.default_rng(2).normal(size=n)
    arguments = {"ate": (X, dose > 0, y), "ipw_shift": (X, dose, y + dose, 0.5)}.get(name, (y,))

    def estimate() -> list[hal.Estimate]:
        result = getattr(hal, name)(*arguments)
        return [result.using(m) for m in getattr(result.source, "methods", hal.Target.methods)[1:]]

    return estimate


FEATURES: dict[str, Feature] = {
    **{f"regression, order {m}": partial(regression, order=m) for m in (0, 1, 2)},
    **{
        f"regression, {f}": partial(regression, family=f)
        for f in ("gaussian", "binomial", "poisson")
    },
    "prediction, 100 n rows": prediction,
    "marginal density": partial(density, p=0),
    "conditional density": density,
    **{
        f"{t}, every method": partial(target, name=t)
        for t in ("ate", "ipw_shift", "integrated_squared_density")
    },
}
KINDS: dict[str, Feature] = {
    **{
        kind: partial(regression, kind=kind)
        for kind in ("tied", "correlated", "noise", "noiseless")
    },
    "rare outcome": partial(regression, kind="rare", family="binomial"),
    **{f"{p} covariates": partial(regression, p=p) for p in (1, 10, 30, 100)},
}
LARGE: dict[str, tuple[Feature, int]] = {
    "regression, 10,000 x 10": (partial(regression, p=10), 10_000),
    "regression, 100,000 x 10": (partial(regression, p=10), 100_000),
    "regression, 100,000 x 100": (partial(regression, p=100), 100_000),
    "conditional density, 100,000 x 5": (partial(density, p=5), 100_000),
}
MILLION: dict[str, tuple[Feature, int]] = {
    f"regression, 1,000,000 x {p}": (partial(regression, p=p), 1_000_000) for p in (1, 10, 100)
}


def _measure(feature: Feature, n: int) -> tuple[float, float]:
    warm_up()
    seconds, _ = timed(feature(n), budget=0.2)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(feature: Feature, n: int) -> tuple[float, float]:
    """Seconds and the peak megabytes of a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_measure, feature, n).result()


def commands() -> None:
    header("command", "seconds")
    halsim = str(Path(sys.executable).with_name("halsim"))
    fit = "import hal; hal.HALRegressor().fit([[k] for k in range(99)], range(99)).predict([[1]])"
    with TemporaryDirectory() as folder:
        run = [
            halsim,
            "run",
            "treatment-mean",
            "--set",
            "n=100",
            "--replicates",
            "4",
            "--out",
            "out",
        ]
        steps = {
            "import and a small fit, compiling": [sys.executable, "-c", fit],
            "import and a small fit, afterwards": [sys.executable, "-c", fit],
            "halsim --help": [halsim, "--help"],
            "halsim run, 4 replicates, with the report": run,
            "the same again, with nothing to do": run,
            **{f"halsim {verb}": [halsim, verb, "out"] for verb in ("status", "summary", "report")},
        }
        options: dict[str, Any] = {"env": os.environ | {"NUMBA_CACHE_DIR": folder}, "cwd": folder}
        for name, command in steps.items():
            call = partial(subprocess.run, command, check=True, capture_output=True, **options)
            row(name, timed(call)[0])


if __name__ == "__main__":
    parts = sys.argv[1:] or ["sizes", "kinds", "large", "million", "commands"]
    if "sizes" in parts:
        header("feature", "n = 1000, s", "MB", "n = 10,000, s", "MB")
        for name, feature in FEATURES.items():
            row(name, *measure(feature, 1000), *measure(feature, 10_000))
    if "kinds" in parts:
        header("default regression, n = 1000", "seconds", "MB")
        for name, feature in KINDS.items():
            row(name, *measure(feature, 1000))
    for part, cases in (("large", LARGE), ("million", MILLION)):
        if part in parts:
            header("defaults at a large size", "seconds", "MB")
            for name, (feature, n) in cases.items():
                row(name, *measure(feature, n))
    if "commands" in parts:
        commands()
