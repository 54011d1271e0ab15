"""No point passes for a minimum that is none, and no problem is refused that has one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose
from oracles import glm
from scipy.optimize import minimize
from scipy.special import expit

import jaxstrat as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxstrat.JaxstratWarning")

LOGISTIC, POISSON = js.models.logistic(), js.models.poisson()
N = 300
NEWTON = {"covariance": "plugin"}
MATRIX_FREE = {"covariance": None, "solver": js.LBFGS()}
both_solvers = pytest.mark.parametrize("how", [NEWTON, MATRIX_FREE], ids=["newton", "matrix-free"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def design(rng, *columns):
    """Four columns: a constant, then noise, then those given."""
    return np.column_stack([np.ones(N), rng.normal(size=(N, 3 - len(columns))), *columns])


def negative_binomial(params, x, y):
    z, log_r = x @ params["w"], params["log_r"]
    r = jnp.exp(log_r)
    return gammaln(y + r) - gammaln(r) + r * log_r + y * z - (y + r) * jnp.log(r + jnp.exp(z))


@pytest.mark.long
def test_a_negative_binomial_has_a_minimum_only_with_overdispersion(rng):
    """The slope in 1/r at the Poisson fit is half of Σ (y − μ)² − y."""
    model = js.Model(negative_binomial, {"w": np.zeros(4), "log_r": 0.0})
    named = bounded = 0
    for _ in range(200):
        x = design(rng)
        y = 1.0 * rng.poisson(np.exp(0.5 + 0.3 * x[:, 1]))
        excess = ((y - np.exp(x @ glm(x, y, np.ones(N), "count"))) ** 2 - y).mean()
        if excess > 0.01:
            assert js.fit(model, x, y, **NEWTON).params["log_r"] < 10
        elif excess < 0:
            with pytest.raises(js.FitError, match=r"boundary") as caught:
                js.fit(model, x, y, **NEWTON)
            named += "as log_r diverges, towards +inf" in str(caught.value)
            bounded += 1
    # A step can leap to where the formula has lost its digits, and the cause is then less sure.
    assert named > 0.95 * bounded > 50


@both_solvers
@pytest.mark.parametrize("is_reference", [False, True])
def test_a_level_with_few_counts_or_none_beside_huge_ones(rng, how, is_reference):
    level = np.arange(N) < 10
    x = design(rng, level ^ is_reference)
    y = np.where(level, 0.0, rng.poisson(1e8 * np.exp(0.3 * rng.normal(size=N))))
    with pytest.raises(js.FitError, match=r"Separation.*theta\[3\] diverge"):
        js.fit(POISSON, x, y, **how)
    y[0] = 1
    # At the minimum, the level's fitted counts add up to its one count.
    assert_allclose(np.exp(x[level] @ js.fit(POISSON, x, y, **how).coef).sum(), 1, rtol=1e-3)


@both_solvers
@pytest.mark.long
def test_a_far_start_gives_the_minimum_or_a_failure(rng, how):
    x = design(rng)
    y = 1.0 * rng.poisson(np.exp(0.5 + 0.3 * x[:, 1]))
    starts = [93, 135, -73, 0], *rng.normal(size=(20, 4)) * 10, *rng.normal(size=(20, 4)) * 50
    fits = [js.fit(POISSON, x, y, init=np.array(init), throw=False, **how) for init in starts]
    found = np.array([fit.coef for fit in fits if fit.ok])
    assert len(found) >= 20
    assert_allclose(found - glm(x, y, np.ones(N), "count"), 0, atol=1e-6)


def test_a_start_far_along_a_separation_is_no_minimum(rng):
    level = np.arange(N) < 10
    x, y = design(rng, level), 1.0 * (level | (rng.random(N) < 0.5))
    for far in (20.0, 50.0, 300.0):
        with pytest.raises(js.FitError, match=r"Separation.*theta\[3\] diverges"):
            js.fit(LOGISTIC, x, y, init=np.array([0, 0, 0, far]), **NEWTON)


@pytest.mark.parametrize("trials", [10**9, 10**15])
def test_few_events_in_very_many_trials(trials):
    fit = js.fit(LOGISTIC, np.ones((2, 1)), [1.0, 0.0], counts=[5, trials], **NEWTON)
    assert_allclose([fit.coef, fit.se], [[np.log(5 / trials)], [5**-0.5]], rtol=1e-6)


def log_cosh(theta, x, y):
    return -jnp.logaddexp(y - theta @ x, theta @ x - y)


@pytest.mark.parametrize("far", [60, 400, 1e6])
def test_a_robust_loss_far_from_its_start(rng, far):
    x, noise, shift = design(rng), rng.standard_t(3, N), far * np.array([1, 0, -0.5, 0])

    def loss(theta):
        r = x @ theta - noise
        return np.logaddexp(r, -r).sum(), np.tanh(r) @ x

    fit = js.fit(js.Model(log_cosh, np.zeros(4)), x, noise + x @ shift, **NEWTON)
    assert_allclose(fit.coef - shift, minimize(loss, np.zeros(4), jac=True).x, atol=1e-6)


def two_normals(theta, _, y):
    log_share, means, log_sd = (
        -jax.nn.softplus(theta[0] * jnp.array([-1, 1])),
        *theta[1:].reshape(2, 2),
    )
    return jax.nn.logsumexp(log_share - log_sd - ((y - means) * jnp.exp(-log_sd)) ** 2 / 2)


def test_a_mixture_finds_its_distant_components(rng):
    model = js.Model(two_normals, np.array([0.0, -1, 1, 0, 0]))
    for _ in range(10):
        upper = rng.random(N) < 0.3
        y = rng.normal(size=N) + 20 * (upper - 0.5)
        low, high = y[~upper], y[upper]
        expected = [len(low) / len(high), *np.exp([low.mean(), high.mean()]), low.std(), high.std()]
        assert_allclose(np.exp(js.fit(model, None, y, covariance=None).coef), expected, rtol=1e-6)


def relu_network(theta, x, y):
    return -((y - jax.nn.relu(theta[:6].reshape(3, 2) @ x[:2]) @ theta[6:9] - theta[9]) ** 2)


@pytest.mark.long
def test_a_relu_network_is_refused_for_its_kinks_and_not_as_a_saddle(rng):
    x = design(rng)
    y = np.abs(x[:, 1]) + 0.3 * rng.normal(size=N)
    for init in rng.normal(size=(5, 10)):
        with pytest.raises(js.FitError, match=r"ReLU|doesn't depend on") as caught:
            js.fit(js.Model(relu_network, init), x, y, covariance=None)
        assert caught.value.status != js.Status.SADDLE


def years(rng):
    """Powers of a year, those of the centred year, and labels. The last coefficient is shared."""
    year = 1.0 * rng.integers(2020, 2025, N)
    raw, y = design(rng, year, year**2), 1.0 * (rng.random(N) < expit(0.2 * (year - 2022)))
    return raw, np.column_stack([raw[:, :2], year - 2022, (year - 2022) ** 2]), y


def test_a_year_and_its_square(rng):
    raw, centred, y = years(rng)
    theta = glm(centred, y, np.ones(N))
    mean = expit(centred @ theta)
    effects = (y - mean)[:, None] * centred @ np.linalg.inv(centred.T * mean * (1 - mean) @ centred)
    fit = js.fit(LOGISTIC, raw, y, **NEWTON)
    assert_allclose([fit.coef[3], fit.se[3]], [theta[3], np.linalg.norm(effects[:, 3])], rtol=1e-6)
    assert_allclose(js.fit(LOGISTIC, raw, y, **MATRIX_FREE).coef[3], theta[3], rtol=1e-4)


@pytest.mark.long
def test_centring_a_year_changes_nothing_with_predictions_and_groups(rng):
    raw, centred, y = years(rng)
    guess, labeled = np.abs(y - (rng.random(N) < 0.1)), slice(200)

    def results(x):
        weighting = js.prediction_powered(guess[labeled], pool_x=x, pool_y_pred=guess)
        groups = {"groups": np.arange(200) // 4, "pool_groups": False}
        fit = js.fit(js.models.linear(), x[labeled], y[labeled], weighting, **groups)
        return fit.coef[3], fit.se[3], fit.estimate(lambda theta: theta @ x[0]).se

    # The entries of a covariance hold only two digits of this prediction's variance.
    assert_allclose(results(raw), results(centred), rtol=0.03)


def test_collinear_columns_are_still_refused(rng):
    raw, centred, y = years(rng)
    a, b = rng.normal(size=(2, N))
    among_years = np.column_stack([raw[:, [0, 2, 3]], centred[:, 3]])
    for x in (among_years, design(rng, a, b, a + b).astype(np.float32)):
        with pytest.raises(js.FitError, match="collinear"):
            js.fit(LOGISTIC, x, y, **NEWTON)


def test_only_a_tiny_penalty_on_a_separated_coefficient_is_flagged(rng):
    level = np.arange(N) < 10
    x, plain = design(rng, level), 1.0 * (rng.random(N) < 0.5)

    def fit(y, penalty):
        return js.fit(LOGISTIC, x, y, penalty=penalty, names=list("abcd"), **NEWTON)

    for penalty in (1e-12, 1e-6):
        with pytest.warns(js.JaxstratWarning, match="Separation: only a tiny penalty keeps d from"):
            held = fit(plain * ~level, penalty)
        assert js.Fit.from_dict(held.to_dict()).notes() == held.notes()
        assert not fit(plain, penalty).flags & js.Flag.HELD_BY_PENALTY
    assert fit(1.0 * (x[:, 1] > 0), 1e-8).flags & js.Flag.HELD_BY_PENALTY
    assert not fit(plain * ~level, 1 / N).flags & js.Flag.HELD_BY_PENALTY


def test_the_gradient_of_an_lbfgs_fit_is_right_or_nan(rng, x64):
    units = np.logspace(-5, 5, 40)
    x = rng.normal(size=(N, 40)) + rng.normal(size=(N, 1))
    y = x.sum(1) + rng.normal(size=N)
    gradient = jax.jit(
        jax.grad(lambda y, x: js.fit(js.models.linear(), x, y, **MATRIX_FREE).coef[0])
    )
    assert_allclose(gradient(y, x * units) * units[0], np.linalg.pinv(x)[0], atol=1e-9)
    x[:, 1] = x[:, 0]
    assert np.isnan(gradient(y, x * units)).all()


@pytest.mark.parametrize(
    ("how", "huge"),
    [
        (NEWTON, 1e13),
        (NEWTON, 1e60),
        pytest.param(MATRIX_FREE, 1e13, marks=pytest.mark.long),
    ],
)
def test_one_huge_feature_is_no_separation(rng, how, huge):
    x = design(rng)
    y = 1.0 * (rng.logistic(size=N) < x[:, 1])
    x[0, 1], y[0] = huge, 1
    others = glm(x[1:], y[1:], np.ones(N - 1))
    assert_allclose(js.fit(LOGISTIC, x, y, **how).coef, others, rtol=1e-5)
    # Against the others' pull, the row holds its coefficient at 0.
    y[0] = 0
    others = np.insert(glm(np.delete(x, 1, 1)[1:], y[1:], np.ones(N - 1)), 1, 0)
    assert_allclose(js.fit(LOGISTIC, x, y, **how).coef, others, atol=1e-6)
    x[:, 3] = y * (np.arange(N) < 20)
    with pytest.raises(js.FitError, match=r"Separation.*theta\[3\]"):
        js.fit(LOGISTIC, x, y, **how)
