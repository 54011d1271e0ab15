import json
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

ROOT = Path(__file__).resolve().parent.parent

pytest_plugins = ["compiling"]


@pytest.fixture
def x64():
    """64-bit types, which a traced call needs. Without it, a test sees JAX's defaults."""
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def survey():
    """A synthetic sample of 300 rows, and in `r` what R's survey package makes of it."""
    table = np.genfromtxt(ROOT / "tests/data/survey_cases.csv", delimiter=",", names=True)
    reference = json.loads((ROOT / "tests/data/survey_cases.json").read_text())
    columns = {name: np.array(table[name]) for name in table.dtype.names}
    columns |= {name: columns[name].astype(int) for name in ("stratum", "group")}
    x = np.column_stack([np.ones(len(table)), table["x1"], table["x2"]])
    marginal = np.array(reference["marginal"])
    # No call may change the caller's arrays.
    for array in (x, marginal, *columns.values()):
        array.flags.writeable = False
    return SimpleNamespace(x=x, marginal=marginal, r=reference["fits"], **columns)
