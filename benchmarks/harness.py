"""What the benchmarks share: one thread, a stopwatch, table rows, and the way to call R."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from hal import HALRegressor
from pipeline.threads import ONE_THREAD

RSCRIPT = os.environ.get("RSCRIPT", "Rscript")


def warm_up() -> None:
    """Load the kernels, and hold this process and its children to one thread."""
    os.environ.update(ONE_THREAD)
    threadpool_limits(1)
    HALRegressor().fit(np.eye(20)[:, :2], np.arange(20))


def timed(call: Callable[[], Any], budget: float = 1.0) -> tuple[float, Any]:
    """The median seconds of as many calls as start within ``budget``, and the last result."""
    times: list[float] = []
    while sum(times) < budget:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return float(np.median(times)), result


def row(*cells: Any) -> None:
    texts = (
        f"{c:,.0f}"
        if isinstance(c, float) and abs(c) >= 100
        else f"{c:.3g}"
        if isinstance(c, float)
        else str(c)
        for c in cells
    )
    print("|", " | ".join(texts), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


@cache
def has_r() -> bool:
    check = [RSCRIPT, "-e", "library(hal9001); library(haldensify)"]
    found = (
        bool(shutil.which(RSCRIPT)) and not subprocess.run(check, capture_output=True).returncode
    )
    if not found:
        print(f"No {RSCRIPT} with hal9001 and haldensify (set RSCRIPT): R is left out.")
    return found


def run_r(task: str, *options: Any, limit: float = 3600, **tables: Any) -> tuple[float, Any]:
    """The peer's seconds and values. Past ``limit`` it is stopped, and there are no values."""
    if not has_r():
        return np.nan, None
    with TemporaryDirectory() as folder:
        for name, table in tables.items():
            pd.DataFrame(table).add_prefix("v").to_csv(Path(folder, f"{name}.csv"), index=False)
        command = [
            RSCRIPT,
            str(Path(__file__).with_name("r_peers.R")),
            task,
            folder,
            *map(str, options),
        ]
        try:
            # Ten seconds more let R start and read, so that the limit is a lower bound on the fit.
            subprocess.run(command, check=True, timeout=limit + 10, stdout=subprocess.DEVNULL)
        except subprocess.TimeoutExpired:
            return limit, None
        seconds, *values = np.loadtxt(Path(folder, "out.txt"))
    return float(seconds), np.array(values)
