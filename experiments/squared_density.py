"""The squared density's integral: Figures 2 and 3 of van der Laan, Benkeser and Cai (2019)."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from experiments.designs import NORMAL, Array, squared_density_truth
from experiments.panels import Sheet
from experiments.records import record
from hal import Estimate, HALDensity, integrated_squared_density
from pipeline import Study

TRUTH = squared_density_truth()
ESTIMATORS = ("undersmoothed", "cv", "one_step", "tmle", "default")


def generate(rng: np.random.Generator, n: int) -> Array:
    return NORMAL.rvs(n, random_state=rng)


def _record(result: Estimate, x: Array) -> dict[str, float]:
    """Adds the empirical process term ``(P_n - P_0)(D*_n - D*_0)``."""
    on_sample = np.mean(result.fitted["density"] - NORMAL.pdf(x))
    cells = np.diff(NORMAL.cdf(result.fitted["cell_edges"][0]))
    on_truth = result.fitted["cell_density"] @ cells - TRUTH.value
    return record(result) | {"empirical_process": float(2 * (on_sample - on_truth))}


def paper(x: Array, rng: np.random.Generator) -> dict[str, dict[str, float]]:
    """The literal recipe, 320 equal bins at order 0 and no cap, and other methods on its fit."""
    density = HALDensity(order=0, n_bins=320, binning="equal_range", n_knots="all", cv=10)
    result = integrated_squared_density(
        x, density=density, method="cv", max_norm_ratio=None, random_state=rng
    )
    return {method: _record(result.using(method), x) for method in ESTIMATORS[:-1]}


def default(x: Array, rng: np.random.Generator) -> dict[str, dict[str, float]]:
    result = integrated_squared_density(x, random_state=rng)
    others = {f"default_{m}": _record(result.using(m), x) for m in ("one_step", "tmle")}
    return {"default": _record(result, x), **others}


def figure2(results: xr.Dataset, summary: xr.Dataset) -> Figure:
    sheet = Sheet(summary, ESTIMATORS, 3, 2, "Figure 2: the integral of the squared density")
    measures = ("scaled_bias", "scaled_variance", "scaled_mse", "coverage")
    for axes, name in zip(sheet.axes.flat, measures, strict=False):
        sheet.measure(axes, name, absolute=name == "scaled_bias")
    for axes, estimator in zip(sheet.axes[2], ESTIMATORS, strict=False):
        sheet.distribution(axes, results, estimator)
    return sheet.figure


def figure3(results: xr.Dataset, summary: xr.Dataset) -> Figure:
    sheet = Sheet(summary, ("undersmoothed", "cv"), 2, 2, "Figure 3: the conditions for efficiency")
    panels = {
        "mean_mean_eif": "√n Pn D*",
        "mean_empirical_process": "√n (Pn - P0)(D*n - D*0)",
        "mean_l1_norm": "norm",
        "mean_min_active_support": "√n min Pn φ",
    }
    for axes, (name, label) in zip(sheet.axes.flat, panels.items(), strict=True):
        sheet.curves(axes, name, label, root_n=label.startswith("√n"))
    return sheet.figure


study = Study(
    name="squared-density",
    description="Undersmoothed HAL for the integral of a squared density (Figures 2 and 3)",
    generate=generate,
    methods={"paper": paper, "default": default},
    grid={"n": [100, 250, 1000, 10_000, 100_000]},
    truth=TRUTH,
    replicates=1000,
    seed=2019,
    figures={"figure2": figure2, "figure3": figure3},
)
