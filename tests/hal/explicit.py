"""The HAL basis as an explicit matrix, written from its definition, and a slow solver for it."""

import itertools
import math

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

MEAN = {"gaussian": lambda eta: eta, "binomial": expit, "poisson": np.exp}
CUMULANT = {
    "gaussian": lambda eta: eta**2 / 2,
    "binomial": lambda eta: np.logaddexp(0, eta),
    "poisson": np.exp,
}


def basis(X, order, degree, new=None, knots=None):
    """Every product over a section, on the rows `new`. Knots are rows of X, or a given grid."""
    low, span = X.min(axis=0), np.ptp(X, axis=0)
    train = (X - low) / span
    at = train if new is None else (new - low) / span
    columns = []
    for size in range(1, degree + 1):
        for section in itertools.combinations(range(X.shape[1]), size):
            points = (
                np.unique(train[:, section], axis=0)
                if knots is None
                else itertools.product(*((knots[j] - low[j]) / span[j] for j in section))
            )
            for point in points:
                factors = [
                    _factors(at[:, j], u, order) for j, u in zip(section, point, strict=True)
                ]
                columns += [np.prod(choice, axis=0) for choice in itertools.product(*factors)]
    return np.column_stack(columns)


def _factors(x, u, order):
    if order == 0:
        return [1.0 * (x >= u)]
    powers = [x**k / math.factorial(k) for k in range(1, order + 1)]
    return [*powers, np.maximum(x - u, 0) ** order / math.factorial(order)]


def objective(family, eta, y, weight, penalty):
    return np.average(CUMULANT[family](eta) - y * eta, weights=weight) + penalty


def solve(matrix, y, weight, family, alpha):
    """L-BFGS-B on the coefficients' positive and negative parts: the objective and predictor."""
    matrix = np.unique(matrix, axis=1)
    p, share = matrix.shape[1], weight / weight.sum()

    def predictor(z):
        return z[0] + matrix @ (z[1 : p + 1] - z[p + 1 :])

    def value_and_gradient(z):
        eta = predictor(z)
        slope = share * (MEAN[family](eta) - y)
        scores = slope @ matrix
        gradient = np.concatenate([[slope.sum()], alpha + scores, alpha - scores])
        return objective(family, eta, y, weight, alpha * z[1:].sum()), gradient

    found = minimize(
        value_and_gradient,
        np.zeros(2 * p + 1),
        jac=True,
        method="L-BFGS-B",
        bounds=[(None, None)] + [(0, None)] * (2 * p),
        options={"ftol": 1e-15, "gtol": 1e-10, "maxiter": 20_000, "maxfun": 50_000},
    )
    return found.fun, predictor(found.x)


def draw(seed, n, family):
    """Continuous, tied and binary columns in different units, with weights."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(50, 10, n), rng.integers(0, 6, n), rng.integers(0, 2, n)])
    eta = np.sin(X[:, 0] / 6) + X[:, 1] * (X[:, 2] - 0.5) / 2 + 0.4 * X[:, 2] * (X[:, 0] > 50)
    y = {
        "gaussian": lambda: eta + rng.normal(0, 0.3, n),
        "binomial": lambda: 1.0 * (rng.random(n) < expit(2 * eta)),
        "poisson": lambda: 1.0 * rng.poisson(np.exp(eta)),
    }[family]()
    return X, y, rng.uniform(0.2, 2, n)
