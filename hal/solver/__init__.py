"""The one lasso solver: proximal Newton steps on a working set, certified on the whole basis."""
