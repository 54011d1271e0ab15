"""An ordinary call, on NumPy, gives what the same source gives under `jit`, on jax.numpy."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import user_logistic

import jaxstrat as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxstrat.JaxstratWarning")

LABELS, POOL = 60, 200
OWN, GROUPS = slice(LABELS), np.arange(POOL) // 3
MEMBERS = "coef", "cov", "J", "H", "I", "gain", "support", "weights", "loss", "influence"


def curved(theta, x, y):
    """It has no linear index."""
    return -jnp.log(
        jnp.cosh(y - theta[0] - jnp.sinh(theta[1]) * x[1] - theta[2] ** 3 * x[2] - theta[2] * x[2])
    )


def instrumented(theta, x, y):
    return x.at[1].add(x[2] / 2) * (y - theta @ x)


def strata(d):
    return js.post_stratify(
        d["strata"][OWN], pool=d["strata"], num_strata=4, base_weights=d["base"]
    )


def raking(d):
    return js.calibrate(d["guess"][OWN], pool=d["guess"])


def predictions(d):
    return js.prediction_powered(d["guess"][OWN], pool_x=d["x"], pool_y_pred=d["guess"])


def learned(d):
    return js.learned(d["guess"][OWN], pool=d["guess"], pool_x=d["x"])


LOGISTIC, GROUPED = (
    js.Model(user_logistic, np.zeros(3)),
    {"groups": GROUPS[OWN], "pool_groups": GROUPS},
)
SURVEY = {"design_strata": GROUPS[OWN] % 2, "population_size": np.full(LABELS, 500.0)}
KINDS = {
    "strata": (LOGISTIC, "event", strata, {}),
    "groups": (js.Model(curved, np.zeros(3)), "size", raking, GROUPED),
    "predictions": (js.models.linear(), "size", predictions, {"covariance": "plugin"}),
    "learned": (LOGISTIC, "event", learned, {}),
    "equations": (js.Equations(instrumented, np.zeros(3)), "size", lambda d: None, SURVEY),
    "quantile": (js.models.quantile(0.4), "size", strata, {}),
    "rate": (js.models.mean(), "event", strata, {}),
    "firth": (js.models.logistic(), "event", lambda d: None, {"penalty": "firth"}),
    "cox": (js.models.cox(), "survival", strata, {}),
}


def fit(kind, d):
    model, label, weighting, options = KINDS[kind]
    x = d["x"][OWN, 1:] if kind == "cox" else d["x"][OWN]
    x = None if kind == "rate" else x
    y = (jnp.exp(d["size"]), d["event"]) if label == "survival" else d[label]
    return js.fit(model, x, y, weighting(d), influence=True, throw=False, **options)


@cache
def compiled(kind):
    return jax.jit(lambda d: fit(kind, d))


@st.composite
def data_sets(draw):
    """Mostly usable ones, in any units. The rest have a fault that must end in the same status."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    x = np.column_stack([np.ones(POOL), rng.normal(size=(POOL, 2))])
    signal = x[:, 1] + draw(st.sampled_from([0.0, 1.0])) * (x[:, 2] ** 2 - 1)
    size = signal + rng.standard_t(draw(st.sampled_from([3, 30])), POOL)
    event = 1.0 * (size > 0)
    fault = draw(st.sampled_from([None, None, None, "separated", "collinear", "missing", "lever"]))
    if fault == "separated":
        event = 1.0 * (x[:, 1] > 0)
    elif fault == "collinear":
        x[:, 2] = 0
    elif fault == "missing":
        x[draw(st.integers(0, LABELS - 1)), 1] = np.nan
    elif fault == "lever":
        x[0, 2] = 12
    x[:, 1] *= draw(st.sampled_from([1.0, 0.01, 3.0]))
    return {
        "x": x,
        "size": size[OWN],
        "event": event[OWN],
        "guess": size + rng.normal(size=POOL),
        "strata": np.digitize(signal, [-0.5, 0.5, draw(st.sampled_from([1.0, 2.5]))]),
        "base": rng.uniform(1, draw(st.sampled_from([1.0, 5.0])), LABELS),
    }


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.long] * (i > 2)) for i, kind in enumerate(KINDS)]
)
@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(data_sets())
def test_both_give_the_same_fit(kind, d):
    with jax.enable_x64(True):
        ordinary, traced = fit(kind, d), jax.tree.map(np.asarray, compiled(kind)(d))
    assert (ordinary.status, ordinary.flags) == (traced.status, traced.flags)
    if ordinary.ok:
        pairs = [(getattr(ordinary, name), getattr(traced, name)) for name in MEMBERS]
        for found, expected in [*pairs, (ordinary.conf_int(), traced.conf_int())]:
            assert_allclose(found, expected, 1e-9, 1e-9 * np.nan_to_num(abs(expected)).max())
