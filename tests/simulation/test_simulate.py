"""Nearly every test has the same shapes and number of replicates, and so shares two programs."""

from functools import partial

import jax
import numpy as np
import pytest
from scipy.stats import sem

import jaxstrat as js
from experiments._populations import banded, bins, curved, tilted

LOGISTIC, CURVED, REPLICATES = js.models.logistic(), curved(), 2048
simulate = partial(js.simulate, LOGISTIC, replicates=REPLICATES, key=jax.random.key(0))


def assert_mean(values, expected):
    np.testing.assert_array_less(np.abs(values.mean(axis=0) - expected), 4 * sem(values))


@pytest.mark.parametrize(
    "options",
    [{}, {"labeled_marginal": tilted(1)}, {"labeled_marginal": tilted(1), "strata": bins(3)}],
    ids=["plain", "shifted", "shifted-coarse"],
)
@pytest.mark.usefixtures("optimized")
@pytest.mark.long
def test_estimates_scatter_as_the_theory_says(options):
    n, exact = 10**8, js.asymptotics(LOGISTIC, CURVED, **options)
    runs = simulate(CURVED, n=n, **options)
    assert list(runs) == list(exact)
    for run, limit in zip(runs.values(), exact.values(), strict=True):
        error = np.sqrt(n) * (run.coef - limit.coef)
        assert_mean(error, 0)
        assert_mean(error[:, :, None] * error[:, None, :], limit.sigma)
        assert_mean(np.abs(error) < 1.96 * np.sqrt(np.diag(limit.sigma)), 0.95)
        np.testing.assert_allclose(n * np.mean(run.se**2, axis=0), np.diag(limit.sigma), rtol=1e-3)
        assert_mean(run.excess_risk, limit.excess_risk + limit.scaled_excess_risk / n)


@pytest.mark.long
@pytest.mark.parametrize("shift", [0.5, 2])
def test_under_shift_both_corrections_cover_and_strata_vary_less(shift):
    q0 = tilted(shift)
    runs = simulate(CURVED, n=np.ceil(30 / q0.min()), labeled_marginal=q0)
    assert runs["supervised"].coverage().min() < 0.1
    for name in "stratified", "importance":
        assert ((runs[name].coverage() > 0.93) & (runs[name].coverage() < 0.98)).all()
    saved = runs["importance"].excess_risk - runs["stratified"].excess_risk
    assert saved.mean() > 4 * sem(saved)
    difference = np.cov(runs["importance"].coef.T) - np.cov(runs["stratified"].coef.T)
    assert np.linalg.eigvalsh(difference).min() > 0


def test_under_shift_n_times_the_weights_tends_to_the_ratio():
    q0, q1, rng = tilted(1), CURVED.marginal, np.random.default_rng(0)
    for n in 10_000, 1_000_000:
        cell = rng.choice(len(q0), n, p=q0)
        found = js.sample_weights(js.post_stratify(cell, marginal=q1))
        # The ratio over the weight is a binomial count over its mean.
        np.testing.assert_array_less(abs((q1 / q0)[cell] / found - 1), 4.5 / np.sqrt(n * q0[cell]))


def test_a_replicate_is_the_ordinary_fit_to_its_rows():
    key, joint = jax.random.key(0), CURVED.marginal[:, None] * CURVED.conditional
    table = np.random.default_rng(jax.random.key_data(key).tolist()).multinomial(360, joint.ravel())
    run = simulate(CURVED, n=360, strata=bins(7), key=key)["stratified"]

    cell, y = np.divmod(np.repeat(np.arange(120), table), 2)
    weighting = js.post_stratify(bins(7)[cell], marginal=np.bincount(bins(7)))
    fit = js.fit(LOGISTIC, CURVED.x[cell], y, weighting)
    np.testing.assert_allclose(run.conf_int(0.9)[0], fit.conf_int(0.9), rtol=1e-7)
    lost = CURVED.risk(LOGISTIC, fit.params) - CURVED.risk(LOGISTIC, run.target)
    assert run.excess_risk[0] == pytest.approx(lost)


def test_the_estimators_see_the_same_draws_and_the_key_decides_them():
    runs = simulate(CURVED, n=300, strata=bins(1))
    np.testing.assert_allclose(runs["stratified"].coef, runs["supervised"].coef, atol=1e-9)
    other = simulate(CURVED, n=300, key=jax.random.key(1))["supervised"]
    assert not np.isin(other.coef, runs["supervised"].coef).any()


def test_more_replicates_than_are_held_at_once_extend_the_same_draws(monkeypatch):
    few = simulate(CURVED, n=10**6)
    monkeypatch.setattr("jaxstrat.simulation._simulate._BATCH", REPLICATES * 120)
    for name, run in simulate(CURVED, n=10**6, replicates=2 * REPLICATES).items():
        np.testing.assert_allclose(run.coef[:REPLICATES], few[name].coef, atol=1e-9)
        assert len(np.unique(run.coef.round(12), axis=0)) == 2 * REPLICATES


@pytest.mark.long
def test_failed_fits_are_counted_and_left_out_of_the_coverage():
    run = simulate(banded(0.05, 0), n=50, strata=bins(7))["stratified"]
    assert 0.1 < run.failed == np.mean(run.status == js.Status.SEPARATED) < 0.5
    assert np.isnan([*run.coef[~run.ok].T, *run.se[~run.ok].T, run.excess_risk[~run.ok]]).all()
    assert (run.excess_risk[run.ok] > 0).all()
    inside = np.abs(run.coef - run.target)[run.ok] <= 1.2815515655 * run.se[run.ok]
    np.testing.assert_allclose(run.coverage(0.8, symmetric=True), inside.mean(axis=0))
    assert (run.coverage(0.8) > run.coverage(0.8, symmetric=True)).any()

    hopeless = simulate(CURVED, n=1)["stratified"]
    assert hopeless.failed == 1
    assert np.isnan(hopeless.coverage()).all()


def test_merging_under_shift_is_flagged_and_not_warned_of():
    run = simulate(CURVED, n=200, labeled_marginal=tilted(2))["stratified"]
    assert np.mean(run.flags & js.Flag.UNEVEN_MERGE > 0) > 0.5


def test_another_size_population_or_strata_compiles_nothing(compilations):
    simulate(CURVED, n=100)
    compilations.clear()
    simulate(banded(0.1, 0.1), n=777, strata=bins(5), labeled_marginal=tilted(1))
    assert not compilations
    jax.jit(lambda a: a + 1)(1)
    assert compilations


@pytest.mark.long
def test_a_model_of_pytrees_with_no_covariance():
    def log_prob(params, x, y):
        return -((y["value"] - params["rate"] * x["dose"]) ** 2) / 2

    dose, q, eta = np.array([1.0, 2.0]), np.array([0.5, 0.5]), np.array([[2, 1, 1], [1, 1, 2]]) / 4
    population = js.Population({"dose": dose}, q, {"value": np.arange(3)}, eta)
    model, key = js.Model(log_prob, {"rate": 0.0}), jax.random.key(0)
    run = js.simulate(model, population, n=10**6, replicates=200, key=key, covariance=None)
    slope = q @ (dose * (eta @ np.arange(3))) / (q @ dose**2)
    assert run["stratified"].target == pytest.approx([slope])
    assert_mean(run["stratified"].coef, slope)
    with pytest.raises(js.InputError, match="covariance=None"):
        run["stratified"].coverage()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "`n` must be"),
        ({"n": [100, [200]]}, "`n` must be"),
        ({"n": [100, 100]}, "each size once"),
        ({"replicates": 1.5}, "`replicates` must be"),
        ({"key": 0}, r"jax.random.key\(0\)"),
        ({"min_count": -1}, "`min_count` must be"),
        ({"covariance": "robust"}, '"jackknife", "plugin" or None'),
        ({"strata": [0, 1]}, "`strata` has 2 entries"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(js.InputError, match=message):
        simulate(CURVED, **{"n": 100} | options)


def test_a_bad_level_and_a_traced_call_are_refused(x64):
    with pytest.raises(js.InputError, match="between 0 and 1"):
        simulate(CURVED, n=100)["stratified"].coverage(95)
    with pytest.raises(js.InputError, match="can't be traced"):
        jax.jit(lambda key: simulate(CURVED, n=100, key=key))(jax.random.key(0))
