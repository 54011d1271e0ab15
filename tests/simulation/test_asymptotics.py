from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit

import jaxstrat as js
from experiments._populations import (
    GRID,
    REFERENCE,
    banded,
    binary,
    bins,
    curved,
    documents,
    tilted,
)

LOGISTIC, CURVED = js.models.logistic(), curved()
X, Q, ETA = CURVED.x, CURVED.marginal, CURVED.conditional[:, 1]
close = partial(np.testing.assert_allclose, rtol=1e-7, atol=1e-10)


def outer(x, weights):
    return x.T @ (weights[:, None] * x)


def glm(q, eta=ETA):
    return sm.GLM(eta, X, sm.families.Binomial(), var_weights=q).fit(tol=1e-13).params


def test_the_reference_constants():
    found, expected = js.asymptotics(LOGISTIC, documents()), REFERENCE["expected"]
    assert list(found) == ["supervised", "stratified"]
    for name, limit in found.items():
        np.testing.assert_allclose(limit.coef, expected["theta_star"], rtol=0, atol=1e-7)
        assert limit.scaled_excess_risk == pytest.approx(expected[f"excess_risk_{name}"], abs=1e-7)
        assert limit.excess_risk == 0
        assert type(limit.sigma) is np.ndarray


def test_J_H_and_I_are_the_closed_forms_of_logistic_regression():
    supervised, stratified = js.asymptotics(LOGISTIC, CURVED).values()
    g = expit(X @ glm(Q))
    J, H = outer(X, Q * g * (1 - g)), outer(X, Q * ETA * (1 - ETA))
    I = H + outer(X, Q * (ETA - g) ** 2)
    close([stratified.J, stratified.H, stratified.I], [J, H, I])
    close([supervised.J, supervised.H, supervised.I], [J, I, I])
    close(J @ stratified.sigma @ J, H)
    close(J @ supervised.sigma @ J, I)
    assert np.linalg.eigvalsh(stratified.I - stratified.H).min() > 1e-3


def test_a_right_model_is_best_in_every_cell_and_gains_nothing():
    population = documents(flipped=False)
    limit = js.asymptotics(LOGISTIC, population)["stratified"]
    # A cell's expected log-loss is least where g = η.
    close(expit(population.x @ limit.coef), population.conditional[:, 1])
    close([limit.H, limit.I], [limit.J, limit.J])
    assert limit.scaled_excess_risk == pytest.approx(10 / 2)


def test_the_stratified_variance_is_the_cramer_rao_bound():
    # With q known, the unknowns are η, of Fisher information q / (η(1 − η)), and θ* = θ*(η).
    steps = 1e-5 * np.eye(len(ETA))
    slopes = np.array([glm(Q, ETA + step) - glm(Q, ETA - step) for step in steps]) / 2e-5
    sigma = js.asymptotics(LOGISTIC, CURVED)["stratified"].sigma
    close(sigma, outer(slopes, ETA * (1 - ETA) / Q), rtol=1e-6)


def test_the_gain_needs_a_poor_fit_and_a_low_bayes_error():
    def gain(bayes_error, flipped):
        supervised, stratified = js.asymptotics(LOGISTIC, banded(bayes_error, flipped)).values()
        return supervised.scaled_excess_risk / stratified.scaled_excess_risk

    gains = np.array([[gain(e, f) for f in (0, 1 / 30, 0.1)] for e in (0.3, 0.15, 0.05, 0.01)])
    close(gains[:, 0], 1)
    assert (np.diff(gains, axis=1) > 0).all()
    assert (np.diff(gains[:, 1:], axis=0) > 0).all()


def test_coarser_strata_give_up_the_spread_of_the_mean_score_within_them():
    fine = js.asymptotics(LOGISTIC, CURVED)
    mean_score = (expit(X @ glm(Q)) - ETA)[:, None] * X
    within = mean_score - mean_score.reshape(3, 20, 2).mean(axis=1).repeat(20, axis=0)
    names = np.array(["low", "middle", "high"])[bins(3)]
    for strata in bins(3), 100 - 7 * bins(3), names, np.column_stack([bins(3) > 0, bins(3) > 1]):
        coarse = js.asymptotics(LOGISTIC, CURVED, strata=strata)["stratified"]
        close(coarse.H, fine["stratified"].H + outer(within, Q))
    single = js.asymptotics(LOGISTIC, CURVED, strata=bins(1))["stratified"]
    close(single.sigma, fine["supervised"].sigma)


@pytest.mark.parametrize("shift", [0.5, 2])
def test_under_shift_strata_reach_the_target_with_less_variance_than_the_true_ratio(shift):
    q0 = tilted(shift)
    found = js.asymptotics(LOGISTIC, CURVED, labeled_marginal=1000 * q0)
    close([found["stratified"].coef, found["importance"].coef], [glm(Q), glm(Q)])
    close(found["supervised"].coef, glm(q0))
    lost = CURVED.risk(LOGISTIC, glm(q0)) - CURVED.risk(LOGISTIC, glm(Q))
    assert found["supervised"].excess_risk == pytest.approx(lost)
    assert lost > 1e-3

    g = expit(X @ glm(Q))
    J, noise = outer(X, Q * g * (1 - g)), outer(X, Q**2 / q0 * ETA * (1 - ETA))
    close(J @ found["stratified"].sigma @ J, noise)
    close(J @ found["importance"].sigma @ J, noise + outer(X, Q**2 / q0 * (ETA - g) ** 2))
    assert np.linalg.eigvalsh(found["importance"].sigma - found["stratified"].sigma).min() > 0


def test_strata_miss_the_target_only_if_the_ratio_varies_within_them():
    limit = partial(js.asymptotics, LOGISTIC, CURVED, strata=bins(3))
    close(limit(labeled_marginal=1 + 4 * bins(3))["stratified"].coef, glm(Q))
    q0 = tilted(2)
    missed = limit(labeled_marginal=q0)["stratified"]
    close(missed.coef, glm(q0 / np.bincount(bins(3), q0)[bins(3)]))
    assert missed.excess_risk > 1e-3


def test_the_ratio_as_base_weights_brings_coarse_strata_to_the_target():
    q0, (cell, y) = tilted(2), np.divmod(np.arange(2 * len(Q)), 2)
    counts = 1e9 * (q0[:, None] * CURVED.conditional).ravel()
    both = js.post_stratify(bins(3)[cell], marginal=[1, 1, 1], base_weights=(Q / q0)[cell])
    close(js.fit(LOGISTIC, X[cell], y, both, counts=counts, covariance=None).coef, glm(Q))


def test_a_mean_has_the_variances_of_a_contingency_table():
    table = np.array([[4, 1, 0], [1, 3, 2], [0, 0, 5]]) / 16
    population = js.Population(None, table.sum(axis=1), np.eye(3), table)
    supervised, stratified = js.asymptotics(js.models.mean(), population).values()
    close(stratified.coef, table.sum(axis=0))
    close(
        [np.diag(supervised.sigma), np.diag(stratified.sigma)], js.tables.label_variance(table)[:2]
    )


@pytest.mark.long
def test_it_works_under_vmap_where_bad_values_give_nan():
    def one(eta, q0, strata):
        population = js.Population(X, Q, [0, 1], jnp.stack([1 - eta, eta], axis=1))
        return js.asymptotics(LOGISTIC, population, strata=strata, labeled_marginal=q0)

    q0, strata = tilted(1), 100 * bins(3)
    batch = js.replicate(
        lambda *values: one(*values)["stratified"].sigma,
        np.stack([ETA, 2 * ETA, ETA]),
        np.stack([q0, q0, q0 * (GRID > 0)]),
        np.stack([strata] * 3),
    )
    expected = js.asymptotics(LOGISTIC, CURVED, strata=strata, labeled_marginal=q0)
    close(batch[0], expected["stratified"].sigma)
    assert np.isnan(batch[1:]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strata": [0, 1]}, "`strata` has 2 entries, but the population has 60 cells"),
        ({"strata": np.where(GRID < 0, 0, np.nan)}, "`strata` is missing .* cell 30"),
        ({"labeled_marginal": [1, 1]}, "`labeled_marginal` has 2 entries"),
        ({"labeled_marginal": GRID}, "`labeled_marginal` is -1"),
        ({"labeled_marginal": GRID < 0}, "is 0 in cell 30, and such cells hold 50.00%"),
        ({"population": X}, "must be a js.Population"),
        ({"population": js.Population(X, Q, [1, 2], CURVED.conditional)}, "`labels` holds 2"),
        (
            {"population": binary(X[:, [1, 1]], Q, ETA)},
            r"no single best fit.* theta\[0\], theta\[1\]",
        ),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(js.InputError, match=message):
        js.asymptotics(LOGISTIC, **{"population": CURVED} | options)


def test_a_separated_population_is_refused():
    with pytest.raises(js.FitError, match=r"no single best fit.*Separation") as caught:
        js.asymptotics(LOGISTIC, binary(X, Q, 1.0 * (GRID > 0)))
    assert caught.value.status == js.Status.SEPARATED


def test_a_finite_pool_against_simulated_samples():
    value = np.linspace(-1, 1, 4)
    eta = np.array([0.05, 0.95, 0.1, 0.9])
    population = js.Population(np.c_[np.ones(4), value], np.ones(4), [0, 1], np.c_[1 - eta, eta])
    model = js.models.linear()

    def fit(key):
        x, y, cell = population.sample(key, 1000)
        weighting = js.post_stratify(cell[:400], pool=cell, num_strata=4)
        return js.fit(model, x[:400], y[:400], weighting, covariance=None).coef

    found = js.replicate(fit, jax.random.split(jax.random.key(0), 4000))
    limits = js.asymptotics(model, population, labeled_share=0.4, learned=True)
    np.testing.assert_allclose(400 * found.var(0), np.diag(limits["stratified"].sigma), rtol=0.07)
    np.testing.assert_allclose(limits["learned"].sigma, limits["stratified"].sigma)
    everything = js.asymptotics(model, population, labeled_share=1)
    np.testing.assert_allclose(
        everything["stratified"].sigma, limits["supervised"].sigma, atol=1e-12
    )
    with pytest.raises(js.InputError, match="from 0 to 1"):
        js.asymptotics(model, population, labeled_share=400)


def test_a_continuous_x_against_quadrature():
    def features(t):
        return jax.numpy.stack([1 + 0 * t, t], -1)

    def chance(x):
        return jax.nn.sigmoid(x[..., 1] + x[..., 1] ** 2 - 1)

    nodes, weights = np.polynomial.hermite_e.hermegauss(120)
    with jax.enable_x64(True):
        x = np.asarray(features(nodes))
        eta = np.asarray(chance(x))
    model = js.models.logistic()
    exact = js.asymptotics(model, js.Population(x, weights, [0, 1], np.c_[1 - eta, eta]))
    population = js.Population.from_function(lambda key: features(jax.random.normal(key)), chance)
    found = js.asymptotics(model, population, learned=True)
    for name, other in ("supervised", "supervised"), ("learned", "stratified"):
        limit, error = found[name], found[name].error
        assert (abs(limit.coef - exact[other].coef) < 4 * error.coef).all()
        assert (abs(limit.sigma - exact[other].sigma) < 4 * error.sigma).all()
        assert error.coef.max() < 0.001  # random points would give 0.007


def test_even_points_keep_the_distribution_of_any_draw():
    def draw(key):
        a, b, c, d = jax.random.split(key, 4)
        twice = jax.random.normal(a, (2,))[0] - jax.random.normal(a, (3,))[0]
        fixed = jax.random.uniform(jax.random.key(5))
        drawn = (
            jax.random.gamma(b, 2.0),
            jax.random.randint(c, (), 0, 5),
            jax.random.uniform(d, dtype="float32"),
        )
        return jax.numpy.array([twice, fixed, *drawn])

    x = js.Population.from_function(draw, lambda x: 0.5, points=4096).x
    assert not x[:, 0].any()
    assert np.ptp(x[:, 1]) == 0
    assert (abs(x[:, 2:].mean(0) - [2, 2, 0.5]) < [0.09, 0.09, 1e-4]).all()
    with pytest.raises(js.InputError, match="from its key"):
        js.Population.from_function(
            lambda key: np.random.default_rng().normal(size=2), lambda x: 0.5
        )
