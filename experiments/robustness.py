"""Coverage of the default estimators on harder designs than the papers'."""

import numpy as np
from scipy.special import expit

from experiments.designs import Data
from experiments.records import record
from hal import ate, ipw_shift
from pipeline import Study


def weak_overlap(rng: np.random.Generator, n: int) -> Data:
    """Propensities from 0.02 to 0.98."""
    W = np.column_stack([rng.uniform(-1, 1, n), rng.normal(size=n)])
    A = rng.binomial(1, expit(3.9 * W[:, 0]))
    Y = A * (1 + W[:, 0]) + np.exp(W[:, 0]) + W[:, 1] / 2 + rng.normal(size=n)
    return Data(W, A, Y)


def many_covariates(rng: np.random.Generator, n: int) -> Data:
    """Thirteen covariates: eight correlated normal ones and five binary ones."""
    normal = 0.5 * rng.normal(size=(n, 1)) + np.sqrt(0.75) * rng.normal(size=(n, 8))
    W = np.column_stack([normal, rng.integers(0, 2, (n, 5))])
    A = rng.binomial(1, expit(0.4 * (W[:, 0] + W[:, 1] - W[:, 2]) + 0.6 * (W[:, 8] - W[:, 9])))
    baseline = W[:, 0] + np.abs(W[:, 1]) + 0.5 * W[:, 2] * W[:, 8] + 0.3 * W[:, 3:6].sum(axis=1)
    return Data(W, A, A * (1 + W[:, 0] / 2) + baseline + rng.normal(size=n))


def jumps(rng: np.random.Generator, n: int) -> Data:
    """The propensity and the outcome jump at the same thresholds."""
    W = rng.normal(size=(n, 3))
    high, both = W[:, 0] > 0.4, (W[:, 1] > 0) & (W[:, 2] > -0.5)
    A = rng.binomial(1, 0.3 + 0.35 * high + 0.15 * both)
    return Data(W, A, 2.0 * A * (W[:, 1] > 0) + 1.5 * high + both + rng.normal(size=n))


def clustered(rng: np.random.Generator, n: int) -> Data:
    """Groups of ten share a covariate, a baseline and a treatment effect."""
    groups = np.arange(n) // 10
    shared, baseline, effect = rng.normal(size=(3, groups.max() + 1))[:, groups]
    W = np.column_stack([shared, rng.normal(size=n)])
    A = rng.binomial(1, expit(0.6 * W[:, 0] - 0.5 * W[:, 1]))
    Y = A * (1 + 0.7 * effect) + W[:, 0] + np.tanh(W[:, 1]) + 0.7 * baseline + rng.normal(size=n)
    return Data(W, A, Y, groups)


def continuous_outcome_shift(rng: np.random.Generator, n: int) -> Data:
    """A normal dose, and an outcome that keeps rising with it."""
    W = rng.uniform(-1, 1, (n, 2))
    A = rng.normal(W[:, 0] + W[:, 1] / 2, 1.5)
    return Data(W, A, A + W[:, 0] ** 3 + W[:, 1] + rng.normal(size=n))


# In each design the average treatment effect, or the mean after a shift of 1, is 1.
DESIGNS = {
    "weak overlap": weak_overlap,
    "many covariates": many_covariates,
    "jumps": jumps,
    "clustered": clustered,
    "shift": continuous_outcome_shift,
}


def generate(rng: np.random.Generator, design: str, n: int) -> Data:
    return DESIGNS[design](rng, n)


def default(data: Data, rng: np.random.Generator, design: str) -> dict[str, dict[str, float]]:
    target = ipw_shift if design == "shift" else ate
    result = target(*data[:3], groups=data.groups, random_state=rng)
    return {"default": record(result)} | {m: record(result.using(m)) for m in ("cv", "tmle")}


study = Study(
    name="robustness",
    description="Coverage of the defaults under weak overlap, many covariates, jumps and clusters",
    generate=generate,
    methods={"default": default},
    grid={"design": list(DESIGNS), "n": [1000]},
    truth=1.0,
    replicates=1000,
    seed=2028,
)
