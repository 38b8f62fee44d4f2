"""What the studies store of an estimate."""

import numpy as np

from hal import Estimate

DIAGNOSTICS = (
    *("mean_eif", "criterion_met", "targeted", "l1_norm"),
    *("min_active_score", "min_active_support"),
)


def record(result: Estimate) -> dict[str, float]:
    lower, upper = result.confint()
    row = {"estimate": result.estimate, "se": result.se, "lower": lower, "upper": upper}
    row |= {name: float(np.min(result.diagnostics[name])) for name in DIAGNOSTICS}
    return row | {"abs_mean_eif": abs(row["mean_eif"])}
