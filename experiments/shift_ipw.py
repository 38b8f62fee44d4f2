"""Shifted doses: the designs and selectors of Hejazi, Benkeser, Diaz and van der Laan (2022)."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from experiments.designs import DELTA, SHIFT_DESIGNS, Data, draw_shift, shift_truth
from experiments.panels import Sheet
from experiments.records import record
from hal import ipw_shift
from pipeline import Study

SELECTORS = (
    "cv",
    "dcar_tol",
    "dcar_min",
    "lepski",
    "plateau",
    "hybrid",
    "global",
    "one_step",
    "tmle",
)


def selectors(data: Data, rng: np.random.Generator) -> dict[str, dict[str, float]]:
    result = ipw_shift(*data[:3], delta=DELTA, random_state=rng)
    return {"default": record(result)} | {name: record(result.using(name)) for name in SELECTORS}


def figure(results: xr.Dataset, summary: xr.Dataset) -> Figure:
    designs = summary["design"].values.tolist()
    sheet = Sheet(
        summary, ("default", *SELECTORS), len(designs), 3, "The mean under a shifted dose"
    )
    for design, row in zip(designs, sheet.axes, strict=True):
        for axes, name in zip(row, ("scaled_bias", "scaled_mse", "coverage"), strict=True):
            sheet.measure(axes, name, design=design)
            axes.set_title(f"design {design}", fontsize="medium")
    return sheet.figure


study = Study(
    name="shift-ipw",
    description="Weighting by an undersmoothed HAL density for a shifted dose, with every selector",
    generate=draw_shift,
    methods={"selectors": selectors},
    grid={"design": list(SHIFT_DESIGNS), "n": [250, 1000]},
    truth=lambda design: shift_truth(design),
    replicates=1000,
    seed=2022,
    figures={"selectors": figure},
)
