"""Keep the results of changed code apart from stored ones.

Two tests must both pass. Digests of the code see an edit that alters only rare replicates. Stored
replicates, computed again, see what digests cannot: a data file, or an upgraded library.
"""

import itertools
import math
import shlex
import warnings
from collections.abc import Collection
from dataclasses import dataclass, field

from pipeline.errors import HalsimError
from pipeline.fingerprint import SCHEME
from pipeline.grid import cell_key, cells, describe
from pipeline.outcomes import Block, Span
from pipeline.process import Runner
from pipeline.shipping import Code
from pipeline.store.arrays import Results
from pipeline.store.survey import Sample, stored_values
from pipeline.study import Study
from pipeline.trial import COMPILE_SECONDS, run_once

_FEWEST_PROBES = 2
_MOST_PROBES = 6
_MOST_THOROUGH_PROBES = 200
_PROBE_SECONDS = 1.0
# Processors round differently, and a login node's need not be the workers'.
_RELATIVE_TOLERANCE = 1e-7
_ABSOLUTE_TOLERANCE = 1e-12

Numbers = dict[tuple[str, str], float]


def check_same_study(results: Results, study: Study) -> None:
    record = results.record
    for what, stored, now in (
        ("name", record.study, study.name),
        ("seed", record.seed, study.seed),
        ("confidence level", record.level, study.level),
        ("factors", sorted(results.layout.grid), sorted(study.grid)),
    ):
        if stored != now:
            raise HalsimError(
                f"{results.path.parent} holds a study with the {what} {stored!r}, not {now!r}. "
                "Choose another folder."
            )


@dataclass
class Audit:
    """Compares a study's code with what made the stored results.

    With `keep_stored`, edited code passes if replicates from every cell come out as stored.
    `probes` collects a recomputed replicate of each method that passes.
    """

    results: Results
    samples: dict[str, dict[int, list[Sample]]]
    study: Study
    code: Code
    runner: Runner
    keep_stored: bool
    probes: dict[str, Block] = field(default_factory=dict)

    def enforce(self, methods: Collection[str], redo: Collection[str]) -> set[str]:
        """Refuse changed methods that are not to be redone. Return those whose results must go."""
        stamps = self.results.record.code
        # A redo that was interrupted carries on, rather than throwing its own work away.
        resumed = {m for m in redo if stamps.get(m, {}).get("redoing") and m in self.study.methods}
        dropped = set(redo) - resumed
        reasons = {}
        for method in (method for method in self.samples if method not in dropped):
            edit = self._edit(method)
            if method not in methods and edit != "generate":
                continue
            if edit and not self.keep_stored:
                edited = "its code" if edit == "method" else "generate"
                reasons[method] = f"{edited}, or something that it uses, was edited"
            elif method in self.study.methods:
                thorough = bool(edit) or stamps[method]["scheme"] != SCHEME
                if difference := self._probe(method, thorough):
                    reasons[method] = difference
        dropped |= resumed & reasons.keys()
        if refused := {method: why for method, why in reasons.items() if method not in resumed}:
            raise self._refusal(refused, redo)
        return dropped

    def _edit(self, method: str) -> str | None:
        stamp = self.results.record.code[method]
        if stamp["scheme"] != SCHEME:
            return None
        if stamp["generate"] != self.code.generate:
            return "generate"
        return "method" if stamp["method"] != self.code.methods.get(method) else None

    def _refusal(self, reasons: dict[str, str], redo: Collection[str]) -> HalsimError:
        names = [*redo, *reasons]
        lines = [
            f"The results in {self.results.path.parent} came from other code. Nothing was run.",
            *(f"  Method {method!r}: {reason}." for method, reason in reasons.items()),
            "To go on, undo the change, choose another folder, or replace those results:",
            f"  {' '.join(f'--redo {shlex.quote(name)}' for name in names)}"
            f"    (in Python: redo={names})",
        ]
        if not self.keep_stored and all(reason.endswith("edited") for reason in reasons.values()):
            lines.append("If the edit alters no stored number: --keep-stored (keep_stored=True).")
        return HalsimError("\n".join(lines))

    def _probe(self, method: str, thorough: bool) -> str | None:
        """How a recomputed replicate differs from the stored one, if any does."""
        grid = cells(self.results.layout.grid)
        for sample in self._choose(method, thorough):
            span = Span(0, grid[sample.index], (method,), sample.replicate, sample.replicate + 1)
            block = run_once(self.runner, span, COMPILE_SECONDS)
            where = describe({**span.cell, "replicate": span.start})
            if faults := block.parts[method].faults:
                return f"it finished at {where} and now fails ({next(iter(faults)).message})"
            stored, now = stored_values(self.results, sample, method), numbers(block, method)
            if differing := differences(stored, now):
                again = numbers(run_once(self.runner, span, COMPILE_SECONDS), method)
                erratic = differences(now, again)
                for name in (name for name in differing if name not in erratic):
                    return (
                        f"at {where}, {name[1]} of {name[0]!r} is stored as "
                        f"{stored.get(name, math.nan):.10g} "
                        f"and is now {now.get(name, math.nan):.10g}"
                    )
                warnings.warn(
                    f"Method {method!r} gives another {erratic[0][1]} each time on the same "
                    "replicate, so it cannot be reproduced. Draw random numbers from its rng.",
                    stacklevel=1,
                )
            self.probes.setdefault(method, block)
        return None

    def _choose(self, method: str, thorough: bool) -> list[Sample]:
        """Cheap replicates from cells across the grid, preferring those that the study asks for."""
        grid = cells(self.results.layout.grid)
        asked = set(map(cell_key, cells(dict(self.study.grid))))
        found = {index: kept for index, kept in self.samples[method].items() if kept}
        if not thorough:
            found = {i: kept for i, kept in found.items() if cell_key(grid[i]) in asked} or found
        most = _MOST_THOROUGH_PROBES if thorough else _MOST_PROBES
        lists = [found[index] for index in sorted(found)]
        if len(lists) > most:
            lists = [lists[step * (len(lists) - 1) // (most - 1)] for step in range(most)]
        lists.sort(key=lambda kept: kept[0].seconds)
        ordered = [s for turn in itertools.zip_longest(*lists) for s in turn if s is not None][
            :most
        ]
        fewest = max(len(lists) if thorough else 0, _FEWEST_PROBES)
        spent = itertools.accumulate(sample.seconds for sample in ordered)
        return ordered[: max(fewest, sum(seconds < _PROBE_SECONDS for seconds in spent))]


def numbers(block: Block, method: str) -> Numbers:
    """The numbers in a block of one replicate, by estimator and variable."""
    return {
        (estimator, name): float(column[0])
        for estimator, values in block.parts[method].values.items()
        for name, column in values.items()
    }


def differences(first: Numbers, second: Numbers) -> list[tuple[str, str]]:
    """The names whose numbers differ by more than rounding. An absent number counts as NaN."""
    differing = []
    for name in first | second:
        a, b = first.get(name, math.nan), second.get(name, math.nan)
        close = math.isclose(a, b, rel_tol=_RELATIVE_TOLERANCE, abs_tol=_ABSOLUTE_TOLERANCE)
        if name[1] != "status" and not close and not (math.isnan(a) and math.isnan(b)):
            differing.append(name)
    return differing
