"""Random problems, written down in two ways that mean the same, give the same fit.

The model's family, the data and their number of rows are all arguments of a compiled program, so
each case compiles once.
"""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from jax.tree_util import Partial
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxstrat as js

P, POOL, STRATA = 3, 450, 6
# The solver stops within a far smaller share of a standard error than this.
CLOSE = 1e-5

pytestmark = pytest.mark.filterwarnings("ignore::jaxstrat.JaxstratWarning")
examples = settings(
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # a simpler seed is no simpler problem
)


def blend(family, unit, theta, x, y):
    """A logistic, normal, Poisson or robust loss, or a mix of them, for labels in any unit."""
    z, y = theta @ x, y / unit
    each = y * z - jax.nn.softplus(z), -((y - z) ** 2) / 2, y * z - jnp.exp(z), -jnp.hypot(1, y - z)
    return family @ jnp.stack(each)


@dataclass(frozen=True)
class Problem:
    """The arrays have a row for each row of the pool. `labeled` indexes those with a label."""

    family: np.ndarray
    label_unit: float
    x: np.ndarray
    y: np.ndarray
    guess: np.ndarray
    features: np.ndarray
    strata: np.ndarray
    groups: np.ndarray
    weights: np.ndarray
    counts: np.ndarray
    labeled: np.ndarray

    def rows(self, order):
        per_row = {k: v[order] for k, v in vars(self).items() if np.shape(v)[:1] == (POOL,)}
        return replace(self, **per_row)


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    family = rng.dirichlet(np.ones(4)) if draw(st.booleans()) else rng.permutation([1.0, 0, 0, 0])
    share = draw(st.sampled_from([0.1, 0.5]))
    x = np.c_[np.ones(POOL), rng.standard_t(8, POOL), rng.random(POOL) < share]
    z = x @ rng.uniform(-0.6, 0.6, P) + 0.2 * x[:, 1] ** 2
    y = rng.binomial(2, expit(z)) / 2
    return Problem(
        family=family,
        label_unit=1.0,
        x=x,
        y=y,
        guess=np.clip(y + draw(st.sampled_from([0.1, 1])) * rng.normal(size=POOL), 0, 1),
        features=np.c_[x[:, 1], z + rng.normal(size=POOL)],
        strata=np.digitize(z + rng.normal(size=POOL), np.linspace(-2, 2, STRATA - 1)),
        groups=rng.integers(draw(st.sampled_from([6, 30])), size=POOL),
        weights=rng.lognormal(0, draw(st.sampled_from([0.0, 0.7])), POOL),
        counts=rng.integers(draw(st.sampled_from([0, 1])), 3, POOL),
        labeled=rng.permutation(POOL) < draw(st.integers(100, 200)),
    )


units = st.builds(lambda power: 10.0**power, st.integers(-8, 8) | st.floats(-8, 8))
signed_units = st.builds(np.copysign, units, st.sampled_from([1, -1]))


def fit(case, a):
    """The fit of one case to a problem."""
    kind, _, extra = case.partition(", ")
    on, model = a.labeled, js.Model(Partial(blend, a.family, a.label_unit), np.zeros(P))
    x, y, base = a.x[on], a.y[on], a.weights[on]
    if extra == "classes":
        model, y = js.models.softmax(3), np.round(2 * y / a.label_unit)
    weighting = {
        "weights": lambda: js.importance_weights(base),
        "strata": lambda: js.post_stratify(a.strata[on], pool=a.strata, base_weights=base),
        "calibration": lambda: js.calibrate(a.features[on], pool=a.features, base_weights=base),
        "predictions": lambda: js.prediction_powered(
            a.guess[on], pool_x=a.x, pool_y_pred=a.guess, base_weights=base
        ),
        "learned": lambda: js.learned(
            a.features[on], pool=a.features, pool_x=a.x, base_weights=base
        ),
    }[kind]()
    groups = {"groups": a.groups[on], "pool_groups": a.groups} if extra == "groups" else {}
    return js.fit(model, x, y, weighting, counts=a.counts[on], throw=False, **groups)


def assert_same_fit(found, expected, order=slice(None), unit=1.0):
    """`found` has the columns of `expected` in another `order`, times a `unit` for each."""

    def moved(values):
        return values.reshape(-1, P, *values.shape[1:])[:, order].reshape(values.shape)

    assert (found.status, found.flags) == (expected.status, expected.flags)
    unit, se = np.resize(unit, len(found.coef)), moved(expected.se)
    assert_allclose(found.n, expected.n)
    assert_allclose(found.coef * unit / se, moved(expected.coef) / se, rtol=0, atol=CLOSE)
    assert_allclose(found.se * np.abs(unit), se, rtol=CLOSE)
    ends = np.sort(found.conf_int() * unit[:, None])
    assert_allclose(ends / se[:, None], moved(expected.conf_int()) / se[:, None], CLOSE, CLOSE)
    assert_allclose(found.gain, moved(expected.gain), rtol=CLOSE)
    assert_allclose(found.support, moved(expected.support), rtol=CLOSE)


CASES = ["weights", "strata, groups", "strata, classes", "calibration", "predictions"]


@pytest.mark.parametrize("case", CASES)
@examples
@given(
    problem=problems(),
    seed=st.integers(0, 2**32),
    column_units=st.lists(signed_units, min_size=P, max_size=P),
    feature_units=st.lists(signed_units, min_size=2, max_size=2),
    label_unit=units,
    weight_unit=units,
)
@pytest.mark.long
def test_units_orders_and_names_change_nothing_else(
    case, problem, seed, column_units, feature_units, label_unit, weight_unit
):
    rng = np.random.default_rng(seed)
    columns = rng.permutation(P)
    rewritten = replace(
        problem,
        x=problem.x[:, columns] * column_units,
        features=(problem.features[:, ::-1] + 100) * feature_units,
        label_unit=label_unit,
        y=problem.y * label_unit,
        guess=problem.guess * label_unit,
        weights=problem.weights * weight_unit,
        strata=rng.permutation(list("abcdef"))[problem.strata],
        groups=rng.permutation(1000)[problem.groups],
    ).rows(rng.permutation(POOL))
    assert_same_fit(fit(case, rewritten), fit(case, problem), columns, column_units)


@examples
@given(
    problem=problems(),
    seed=st.integers(0, 2**32),
    column_units=st.lists(units, min_size=P, max_size=P),
    unit=units,
)
@pytest.mark.long
def test_learned_weights_ignore_units_and_the_order_of_rows(problem, seed, column_units, unit):
    """The order and signs of the columns pick the folds, as a seed does, so they stay."""
    rewritten = replace(
        problem,
        x=problem.x * column_units,
        features=problem.features * unit,
        weights=problem.weights / unit,
        label_unit=unit,
        y=problem.y * unit,
    ).rows(np.random.default_rng(seed).permutation(POOL))
    assert_same_fit(fit("learned", rewritten), fit("learned", problem), unit=column_units)


@pytest.mark.long
@pytest.mark.parametrize("case", CASES)
@examples
@given(problem=problems())
def test_counts_are_repeated_rows(case, problem):

    repeated = np.repeat(np.arange(POOL), problem.counts * problem.labeled)
    written_out = replace(problem, labeled=repeated, counts=np.ones(POOL))
    assert_same_fit(fit(case, written_out), fit(case, problem))
