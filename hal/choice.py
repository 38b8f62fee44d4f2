"""The fit that an estimator takes from one design's path."""

from typing import NamedTuple

import numpy as np

from hal.cv import Runner, Tuning, cross_validate
from hal.design import Design, Fit
from hal.folds import Splits
from hal.path import Path
from hal.solver.lasso import Lasso, Solution


class Choice(NamedTuple):
    fit: Fit
    path: Path
    lasso: Lasso  # resting at the fit, for a walk to go on from
    tuning: Tuning | None  # none for a fixed penalty or norm
    splits: Splits
    folds: list[Solution]  # at the fit's penalty
    risk: float  # to compare designs by


def choose(
    design: Design,
    splits: Splits,
    runner: Runner,
    alpha: float | None = None,
    l1_bound: float | None = None,
    selection: str = "min",
) -> Choice:
    """The fit at ``alpha``, at ``l1_bound``, or where cross-validation puts it."""
    path, tuning = Path(design), None
    if alpha is None and l1_bound is None:
        tuning = cross_validate(path, splits, runner)
        index = tuning.choose(selection)
        fit, folds = path.at(path.alphas[index]), [fold[index] for fold in tuning.folds]
        risk = tuning.risk[tuning.best]
    else:
        fit = path.with_norm(l1_bound) if l1_bound is not None else path.at(alpha or 0.0)
        alphas = np.append(path.alphas[path.alphas > fit.alpha], fit.alpha)
        folds = list(runner.map(lambda split: design.lasso(*split).solve(alphas)[-1], splits))
        held_out = sum(design.weight[test].sum() for _, test in splits)
        risk = sum(fold.held_out_loss for fold in folds) / (held_out or 1.0)
    # Rounded, so that designs with equal fits tie and the first of them is taken.
    return Choice(fit, path, path.lasso.fork(), tuning, splits, folds, float(f"{risk:.8g}"))
