"""halsim beside hal9001 and haldensify, on the same data and folds, one thread each.

python benchmarks/versus_r.py [--limit SECONDS]
"""

import argparse
from functools import partial

import numpy as np
from harness import header, row, run_r, timed, warm_up
from sklearn.model_selection import PredefinedSplit
from tables import curved, paper

from experiments.designs import draw_shift
from hal import HALDensity, HALRegressor, ipw_shift

# table, n, covariates, family, order, knots
CASES = [
    (paper, 250, 2, "gaussian", 0, "all"),
    (paper, 1000, 2, "gaussian", 0, "all"),
    (paper, 250, 2, "binomial", 0, "all"),
    (paper, 1000, 2, "binomial", 0, "all"),
    (paper, 4000, 2, "gaussian", 0, "all"),
    (curved, 1000, 5, "gaussian", 1, "auto"),
    (curved, 1000, 5, "binomial", 1, "auto"),
    (curved, 10_000, 5, "gaussian", 1, "auto"),
    (curved, 2000, 10, "gaussian", 1, "auto"),
    (curved, 2000, 5, "gaussian", 0, "auto"),
    (curved, 1000, 3, "gaussian", 0, "all"),
]


def report(case: str, own: float, peer: float, errors: list[float]) -> None:
    stopped = "> " if len(errors) == 1 and not np.isnan(peer) else ""
    row(case, own, f"{stopped}{peer:.3g}", f"{stopped}{peer / own:,.0f}", *[*errors, ""][:2])


def regressions(limit: float) -> None:
    for table, n, p, family, order, knots in CASES:
        (X, y, _), (new, _, truth) = table(1, n, p, family), table(2, 5000, p, family)
        fold = np.random.default_rng(0).permutation(n) % 10
        model = HALRegressor(order, 3, knots, family=family, cv=PredefinedSplit(fold))
        own, _ = timed(partial(model.fit, X, y))
        peer, values = run_r(
            "regression", family, order, knots, limit=limit, X=X, y=y, fold=fold, new=new
        )
        errors = [np.mean((v - truth) ** 2) for v in (model.predict(new), values) if v is not None]
        report(f"{n:,} x {p}, {family}, order {order}, {knots} knots", own, peer, errors)


def densities(limit: float) -> None:
    data, new = (
        draw_shift(np.random.default_rng(seed), n, "1a") for seed, n in ((1, 200), (2, 500))
    )
    inside = (data.A.min() < new.A) & (data.A.max() > new.A)  # the peer has no tails
    own, model = timed(lambda: HALDensity().fit(data.W, data.A))
    peer, values = run_r(
        "density", limit=limit, X=data.W, y=data.A, new=new.W[inside], new_y=new.A[inside]
    )
    errors = [-np.log(v).mean() for v in (model.pdf(new.W, new.A)[inside], values) if v is not None]
    report("conditional density, 200 x 3 (error: -log density)", own, peer, errors)

    def shift() -> float:
        density = HALDensity(n_bins=[10, 20], binning="equal_range")
        result = ipw_shift(
            *data[:3], density=density, outcome=HALRegressor(family="binomial", cv=5)
        )
        selectors = ("dcar_tol", "dcar_min", "lepski", "plateau", "hybrid", "cv")
        return [result.using(name) for name in selectors][-1].estimate

    own, estimate = timed(shift)
    peer, values = run_r("shift", limit=limit, X=data.W, A=data.A, y=data.Y)
    report(
        "shift, n = 200, all selectors (the CV estimates)",
        own,
        peer,
        [estimate, *([] if values is None else values[:1])],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=float, default=600, help="seconds before a peer is stopped")
    limit = parser.parse_args().limit
    warm_up()
    header("case", "halsim, s", "R, s", "ratio", "halsim's error", "R's error")
    regressions(limit)
    densities(max(limit, 300))
