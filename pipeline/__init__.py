"""Run a Monte Carlo study over Dask into Zarr, resume it, extend it and summarise it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.driver import run
    from pipeline.errors import HalsimError
    from pipeline.outcomes import Status
    from pipeline.replaying import replay
    from pipeline.store.failures import open_failures
    from pipeline.store.reader import open_results
    from pipeline.study import Study, Truth
    from pipeline.summary import summarize

__all__ = [
    "HalsimError",
    "Status",
    "Study",
    "Truth",
    "open_failures",
    "open_results",
    "replay",
    "run",
    "summarize",
]

# Names load on first use, so that the command line and replicate processes start quickly.
_HOMES = {
    "HalsimError": "errors",
    "Status": "outcomes",
    "Study": "study",
    "Truth": "study",
    "open_failures": "store.failures",
    "open_results": "store.reader",
    "replay": "replaying",
    "run": "driver",
    "summarize": "summary",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"pipeline.{_HOMES[name]}"), name)
    return import_module("pipeline.loading").from_users_pipeline(name)


def __dir__() -> list[str]:
    return __all__
