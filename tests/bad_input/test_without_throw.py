"""Without `throw`, a bad value in a design gives a failed fit, and no complaint from NumPy."""

import numpy as np
import pytest

import jaxstrat as js

N, LABELS = 400, 120


def arguments():
    rng = np.random.default_rng(0)
    x, group = np.c_[np.ones(N), rng.normal(size=N)], rng.permutation(N) // 5
    y, stratum = x[:, 1] + rng.normal(size=N), group % 3
    of_pool = {
        "pool_groups": group,
        "pool_design_strata": stratum,
        "population_size": 500 + stratum,
        "pool": y + rng.normal(size=N),
        "pool_weights": rng.uniform(1, 2, N),
    }
    of_labels = {"x": x, "y": y, "counts": np.ones(N), "groups": group, "design_strata": stratum}
    of_labels |= {"features": of_pool["pool"], "base_weights": of_pool["pool_weights"]}
    given = of_pool | {name: values[:LABELS] for name, values in of_labels.items()}
    return {name: np.array(values, float) for name, values in given.items()}


def fit(x, y, features, pool, base_weights, pool_weights, **options):
    weighting = js.calibrate(
        features, pool=pool, base_weights=base_weights, pool_weights=pool_weights
    )
    return js.fit(js.models.linear(), x, y, weighting, **options)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, value) for name in arguments() for value in (np.nan, np.inf)),
        *((name, -1) for name in ("design_strata", "population_size", "counts", "pool_weights")),
        ("design_strata", 10**6),
    ],
)
def test_a_bad_value_is_refused_or_else_fails_the_fit(name, value):
    given = arguments()
    given[name][2] = value
    with pytest.raises(js.InputError, match=name):
        fit(**given)
    failed = fit(**given, throw=False)
    assert failed.status == js.Status.BAD_INPUT
    assert np.isnan(failed.coef).all()
    assert np.isnan(failed.conf_int()).all()
