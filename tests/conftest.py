import matplotlib
import pytest

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := getattr(matplotlib, "pyplot", None):
        pyplot.close("all")
