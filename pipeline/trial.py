"""Before the fan-out: load the study in a replicate process, and try each new method there."""

import itertools
import time
from contextlib import suppress
from dataclasses import replace

from pipeline.errors import HalsimError
from pipeline.grid import Cell, cells, describe, is_number
from pipeline.outcomes import Block, Fault, Span, Status
from pipeline.process import Job, Limits, Runner
from pipeline.replicates import Recipe
from pipeline.shipping import Code, pack
from pipeline.study import Study

# Time beyond the timeout for a first call, which may have to compile.
COMPILE_SECONDS = 120.0
_FEWEST_ATTEMPTS = 3
_MOST_ATTEMPTS = 30
_PATIENCE_SECONDS = 5.0


def start_runner(study: Study, limits: Limits) -> tuple[Runner, Code]:
    """A runner that has loaded the very code that this process holds, and that code's digests."""
    recipe = Recipe.of(study)
    code = Code.of(recipe)
    # Importing the user's modules afresh keeps their compiled caches. It will not do if they were
    # changed in memory, edited since their import, or draw random numbers as they load.
    for by_value in (False, True):
        runner = Runner(Job(pack(recipe, code, by_value), limits))
        try:
            if runner.load() == code or by_value:
                break
        except BaseException as error:
            if by_value or not isinstance(error, HalsimError):
                runner.close()
                raise
        runner.close()
    return runner, code


def run_once(runner: Runner, span: Span, grace: float) -> Block:
    """One replicate, with `grace` seconds added to the timeout."""
    job = runner.job
    timeout = job.limits.timeout and job.limits.timeout + grace
    runner.job = replace(job, limits=replace(job.limits, timeout=timeout))
    try:
        while not (blocks := runner.run([span])):
            pass
        return blocks[0]
    finally:
        runner.job = job


def try_method(runner: Runner, study: Study, method: str) -> Block:
    """A replicate in which the method returns something.

    A method may fail on some data, so only one that fails every time, or with an error that no
    data could excuse, stops the run.
    """
    attempts = (
        Span(0, cell, (method,), replicate, replicate + 1)
        for replicate in itertools.count()
        for cell in _trial_cells(study)
    )
    failures: list[tuple[Span, Fault]] = []
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for span in itertools.islice(attempts, _MOST_ATTEMPTS):
        # The first attempts keep to the timeout, since a replicate that hangs is likelier.
        timeouts = sum(fault.status is Status.TIMEOUT for _, fault in failures)
        block = run_once(runner, span, COMPILE_SECONDS if timeouts == _FEWEST_ATTEMPTS - 1 else 0.0)
        if block.parts[method].values:
            return block
        fault = next(iter(block.parts[method].faults))
        if fault.certain:
            failures = [(span, fault)]
            break
        failures.append((span, fault))
        if len(failures) >= _FEWEST_ATTEMPTS and time.monotonic() > deadline:
            break
    span, fault = failures[0]
    where = describe({**span.cell, "replicate": span.start})
    also = f", and on the {len(failures) - 1} tried next" if len(failures) > 1 else ""
    raise HalsimError(
        f"Method {method!r} failed on a trial replicate ({where}){also}. Nothing was run.\n\n"
        f"{fault.traceback}"
    )


def _trial_cells(study: Study) -> list[Cell]:
    """A few cells across the grid, the likely cheapest first."""
    grid = dict(study.grid)
    with suppress(KeyError):
        if all(map(is_number, grid[study.sample_size])):
            grid[study.sample_size] = sorted(grid[study.sample_size])
    every = cells(grid)
    count = min(len(every), 6)
    return [every[step * (len(every) - 1) // max(count - 1, 1)] for step in range(count)]
