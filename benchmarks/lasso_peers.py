"""Times one general lasso on a stored problem. It imports nothing of halsim, so that a peer which
needs its own environment can run it.

python benchmarks/lasso_peers.py PEER PROBLEM.npz
"""

import sys
import time
import warnings
from typing import Any

import numpy as np

MOST_ITERATIONS = 10**6


def sklearn_path(X: Any, y: Any, alphas: Any, tol: float) -> Any:
    from sklearn.linear_model import lasso_path  # what LassoCV runs on each fold

    return lasso_path(X, y, alphas=alphas, tol=tol, max_iter=MOST_ITERATIONS)[1]


def celer_path(X: Any, y: Any, alphas: Any, tol: float) -> Any:
    import celer

    return celer.celer_path(X, y, "lasso", alphas=alphas, tol=tol, max_iter=200)[1]


def skglm_path(X: Any, y: Any, alphas: Any, tol: float) -> Any:
    import skglm

    # Its tolerance is on the scores themselves, which is what a certificate asks for.
    model = skglm.Lasso(tol=10 * tol * alphas[-1], fit_intercept=False, max_iter=200)
    return model.path(X, y, alphas)[1]


def adelie_path(X: Any, y: Any, alphas: Any, tol: float) -> Any:
    import adelie

    options = {"early_exit": False, "progress_bar": False, "max_iters": 10**8, "intercept": False}
    state = adelie.grpnet(X, adelie.glm.gaussian(y), lmda_path=alphas, tol=tol**2, **options)
    return state.betas.toarray().T


PEERS = {"LassoCV": sklearn_path, "celer": celer_path, "skglm": skglm_path, "adelie": adelie_path}


def solve(peer: str, X: Any, y: Any, alphas: Any, tol: float) -> tuple[float, float]:
    """The seconds of one path, and by what share its worst score exceeds the penalty."""
    X, y = np.asfortranarray(X - X.mean(axis=0)), y - y.mean()
    start = time.perf_counter()
    coef = PEERS[peer](X, y, alphas, tol)
    seconds = time.perf_counter() - start
    scores = X.T @ (y[:, None] - X @ coef) / len(y)
    return seconds, float((np.abs(scores).max(axis=0) / alphas).max() - 1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    peer, problem = sys.argv[1], np.load(sys.argv[2])
    X, y, alphas, fold = (problem[name] for name in ("X", "y", "alphas", "fold"))
    solve(peer, X[:50, :20], y[:50], alphas[:2], 1e-2)
    # The loosest tolerance that certifies the full-data path then serves for all folds. Each line
    # has the certified paths so far and their seconds; before the first, those of a looser path.
    for tol in 10.0 ** -np.arange(2, 9, 0.5):
        total, excess = solve(peer, X, y, alphas, tol)
        print(int(excess <= 1e-3), total, flush=True)
        if excess <= 1e-3:
            break
    for k in range(fold.max() + 1):
        total += solve(peer, X[fold != k], y[fold != k], alphas, tol)[0]
        print(k + 2, total, flush=True)
