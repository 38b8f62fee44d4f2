"""The search over a density's order, binning and bin count."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hal import inputs
from hal.density.bins import Bins, Outcome
from hal.jit import Array
from hal.options import as_list, is_word

RULES = ("equal_range", "equal_mass")
CUT_POINTS = "cut_points"


class Setting(NamedTuple):
    order: int
    binning: str
    n_bins: int


class Binnings:
    """The ways to bin one outcome that the options allow."""

    def __init__(self, outcome: Outcome, binning: Any, n_bins: Any, usual: float) -> None:
        self.outcome, self.exhaustive = outcome, not is_word(n_bins, "auto")
        self.points: Array | None = None
        if all(isinstance(rule, str) for rule in as_list(binning)):
            named = RULES if is_word(binning, "auto") else as_list(binning)
            self.rules = [
                inputs.one_of(rule, "binning, unless 'auto' or cut points,", RULES)
                for rule in named
            ]
        else:
            self.points, self.rules = (
                np.unique(inputs.numeric(as_list(binning), "binning")),
                [CUT_POINTS],
            )
            if self.exhaustive:
                raise ValueError("Give n_bins or cut points in binning, not both.")
        if self.exhaustive:
            name = "n_bins, unless 'auto',"
            self.counts = sorted({inputs.whole(k, name, 2, 100_000) for k in as_list(n_bins)})
        else:
            self.counts = [max(2, round(usual * factor)) for factor in (0.25, 0.5, 1, 2, 4)]
        if not (self.rules and self.counts):
            raise ValueError("binning and n_bins cannot be empty lists.")

    def bins(self, setting: Setting) -> Bins:
        if self.points is not None:
            return self.outcome.cut_at(self.points)
        return getattr(self.outcome, setting.binning)(setting.n_bins)


def search(orders: Sequence[int], binnings: Binnings, risk: Callable[[Setting], float]) -> None:
    """Call ``risk`` on the settings worth trying: one option at a time, from the usual values.

    Bin counts that the user listed are all tried; the default ones, while the risk falls.
    """
    counts, middle = binnings.counts, len(binnings.counts) // 2
    best = Setting(orders[0], binnings.rules[0], counts[middle])
    best = min((best._replace(order=order) for order in orders), key=risk)
    best = min((best._replace(binning=rule) for rule in binnings.rules), key=risk)
    for direction in (counts[middle + 1 :], counts[:middle][::-1]):
        for count in direction:
            trial = best._replace(n_bins=count)
            if risk(trial) < risk(best):
                best = trial
            elif not binnings.exhaustive:
                break
        if best.n_bins != counts[middle] and not binnings.exhaustive:
            break
