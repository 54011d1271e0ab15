"""Finding a covariate shift and undoing it."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxstrat as js
from jaxstrat.cli import main

n, N = 400, 3000
MEAN, LINEAR = js.models.mean(), js.models.linear()


def draw(seed, moved=0.5, columns=2, rows=n):
    """The pool is standard normal. Under it, the best line through y is 1 + 2z."""
    rng = np.random.default_rng(seed)
    z, pool = rng.normal(size=(rows, columns)), rng.normal(size=(N, columns))
    z[:, 0] -= moved
    return z, 2 * z[:, 0] + z[:, 0] ** 2 + rng.normal(size=rows) / 2, pool


def design(z):
    return (
        jax.numpy.c_[np.ones(len(z)), z[:, 0]]
        if isinstance(z, jax.Array)
        else np.c_[np.ones(len(z)), z[:, 0]]
    )


def learned(z, y, pool, options=None, **given):
    weighting = js.learned(z[:, 1:], pool=pool[:, 1:], pool_x=design(pool), **given)
    return js.fit(LINEAR, design(z), y, weighting, **(options or {}))


def predicted(z, y, pool, options=None, **given):
    """The predictions are useless, so only the ratio can help."""
    weighting = js.prediction_powered(z[:, 1], pool_x=design(pool), pool_y_pred=pool[:, 1], **given)
    return js.fit(LINEAR, design(z), y, weighting, **(options or {}))


def covers(fit, truth=(1, 2)):
    low, high = np.asarray(fit.conf_int()).T
    return (low <= truth) & (truth <= high)


BOTH = pytest.mark.parametrize("fit", [learned, predicted])
QUIET = pytest.mark.filterwarnings("ignore::jaxstrat.JaxstratWarning")


@QUIET
@BOTH
def test_a_shift_is_undone_and_the_standard_errors_match_the_spread(fit):
    fits = [fit(*draw(seed)) for seed in range(100)]
    errors = np.array([f.coef for f in fits]) - [1, 2]
    assert all(f.report.shifted for f in fits)
    assert (abs(errors.mean(0)) < 0.6 * errors.std(0)).all()
    # Without the jackknife's allowance for the tail past the last label.
    se = np.array([fit(*draw(seed), {"covariance": "plugin"}).se for seed in range(30)])
    assert_allclose(np.sqrt((se**2).mean(0)), errors.std(0), rtol=0.25)
    assert np.mean([covers(f) for f in fits], axis=0).min() >= 0.9
    assert not any(f.flags & (js.Flag.UNBALANCED | js.Flag.NO_OVERLAP) for f in fits)


def test_the_ratio_is_near_the_true_one():
    z, y, pool = draw(0, rows=5000)
    report, true = learned(z, y, pool).report, np.exp(z[:, 0] / 2)
    assert np.abs(report.ratio - true / true.sum()).sum() < 0.06
    assert report.effective_labels == pytest.approx(5000 * np.exp(-0.25), rel=0.05)


@BOTH
def test_a_fair_sample_is_left_alone(fit):
    data = draw(0, moved=0)
    found, told = fit(*data), fit(*data, shift=False)
    assert not found.report.shifted
    assert_allclose(found.coef, told.coef, rtol=1e-12)
    assert_allclose(found.cov, told.cov, rtol=1e-12)
    assert fit(*data, shift=True).report.shifted


@QUIET
@pytest.mark.parametrize("columns", [2, 40])
def test_a_fair_sample_is_seldom_taken_for_a_shift(columns):
    def seen(z, y, pool):
        weighting = js.prediction_powered(z[:, 0], pool_x=pool, pool_y_pred=pool[:, 0])
        return js.fit(LINEAR, z, y, weighting, covariance=None).report.shifted

    assert np.mean([seen(*draw(seed, 0, columns)) for seed in range(150)]) < 0.04


@BOTH
def test_labels_that_are_said_to_be_random_are_flagged_if_they_are_not(fit):
    with pytest.warns(js.JaxstratWarning, match="no fair sample"):
        assert not fit(*draw(0), shift=False).report.shifted


def test_predictions_that_were_trained_on_the_labels_are_not_taken_for_a_shift():
    rng = np.random.default_rng(0)
    score = rng.normal(size=N)
    y = 1.0 * (rng.logistic(size=n) < score[:n])
    trained = (expit(score[:n]) + y) / 2
    with pytest.warns(js.JaxstratWarning, match="no fair sample"):
        js.fit(MEAN, None, y, js.prediction_powered(trained, pool_x=None, pool_y_pred=expit(score)))


@QUIET
def test_a_shift_is_seen_when_most_of_the_pool_is_labeled():
    def seen(seed, in_the_tails):
        rng = np.random.default_rng(seed)
        pool = rng.normal(size=(1000, 2))
        z = pool[rng.random(1000) < np.where(abs(pool[:, 0]) > 1, in_the_tails, 0.95)]
        return predicted(z, z[:, 0] ** 2, pool, {"covariance": None}).report.shifted

    assert all(seen(seed, 0.75) for seed in range(10))
    assert np.mean([seen(seed, 0.95) for seed in range(60)]) < 0.06


@QUIET
def test_a_pool_that_comes_in_groups_is_no_shift():
    def seen(seed):
        z, y, pool = draw(seed, moved=0)
        options = {
            "groups": np.arange(n) + N,
            "pool_groups": np.arange(N) // 75,
            "covariance": None,
        }
        return predicted(z, y, pool[np.arange(N) // 75], options).report.shifted

    assert np.mean([seen(seed) for seed in range(40)]) < 0.1


@QUIET
def test_a_level_with_no_labels_is_named():
    rng = np.random.default_rng(0)
    site = rng.choice(list("abcde"), 2000)
    y = np.where((site != "e") & (rng.random(2000) < 0.2), rng.normal(size=2000), np.nan)
    fit = js.fit_formula("y ~ 1", {"site": site, "y": y}, "mean", learn="site")
    assert "none of the labels: the rows where site = 'e'." in " ".join(fit.notes())


@QUIET
def test_with_one_yes_or_no_the_fit_is_post_stratified():
    rng = np.random.default_rng(0)
    own, pool = 1.0 * (rng.random(2000) < 0.7), 1.0 * (rng.random(N) < 0.3)
    y = own + rng.normal(size=2000) * (1 + own)
    strata = js.fit(MEAN, None, y, js.post_stratify(own == 1, pool=pool == 1))
    for weighting in (
        js.learned(own, pool=pool),
        js.prediction_powered(own, pool_x=None, pool_y_pred=pool),
    ):
        found = js.fit(MEAN, None, y, weighting)
        assert_allclose(found.coef, strata.coef, atol=0.2 * strata.se[0])
        assert_allclose(found.se, strata.se, rtol=0.04)


@QUIET
@pytest.mark.parametrize(
    ("chance", "named"),
    [
        (lambda z: expit(2 * z[:, 45]), "features[44] (+"),
        (lambda z: 0.1 + np.exp(-2 * z[:, 7] ** 2), "the spread of features[6]"),
        (lambda z: 0.1 + (z[:, 20] * z[:, 40] > 0), "the spread of features[19]"),
        (lambda z: np.exp(0.07 * z.sum(1)), "differ from the pool"),
    ],
)
def test_a_shift_is_seen_in_any_column_and_of_any_shape(chance, named):
    z, y, pool = draw(0, 0, 50, 20_000)
    own = np.random.default_rng(1).choice(len(z), n, False, chance(z) / chance(z).sum())
    assert named in " ".join(learned(z[own], y[own], pool).notes())


@QUIET
@BOTH
def test_base_weights_are_the_start_and_pool_weights_the_target(fit):
    z, y, pool = draw(0)
    assert not fit(z, y, pool, base_weights=np.exp(z[:, 0] / 2)).report.shifted
    half = fit(z, y, pool, base_weights=np.exp(z[:, 0] / 4))
    assert half.report.shifted
    assert covers(half).all()
    # These weights move the pool to −0.3, where the best line is 0.91 + 1.4z.
    assert covers(fit(*draw(0, moved=0), pool_weights=np.exp(-0.3 * pool[:, 0])), (0.91, 1.4)).all()


@QUIET
@BOTH
def test_units_order_and_counts_make_no_difference(fit):
    z, y, pool = draw(0)
    found = fit(z, y, pool)
    units = [1, 1e3 if fit is learned else 1]  # a prediction is in the label's units
    for other in fit(z[::-1], y[::-1], pool[::-1]), fit(z * units, y, pool * units):
        assert_allclose(other.conf_int(), found.conf_int(), rtol=1e-6)
    counts = np.arange(n) % 3
    rows = np.arange(n).repeat(counts)
    counted, repeated = fit(z, y, pool, {"counts": counts}), fit(z[rows], y[rows], pool)
    assert_allclose(counted.conf_int(), repeated.conf_int(), rtol=1e-6)


@QUIET
def test_groups_that_are_alike_are_no_shift_and_a_real_one_among_them_is_undone():
    groups = np.arange(n) // 8

    def fit(seed, moved):
        z, y, pool = draw(seed, moved, rows=n // 8)
        rng, z = np.random.default_rng(seed), z[groups]
        z[:, 1] = rng.normal(size=n)
        options = {"groups": groups, "pool_groups": False}
        return predicted(z, y[groups] + rng.normal(size=n), pool, options, shift=moved > 0 or None)

    assert np.mean([fit(seed, 0).report.shifted for seed in range(60)]) < 0.05
    assert np.mean([covers(fit(seed, 0.5)) for seed in range(60)], axis=0).min() >= 0.88


@QUIET
def test_the_intervals_allow_for_a_shift_that_is_too_slight_to_be_seen():
    def fit(z, y, pool):
        none = lambda x, y, weights: lambda x: np.zeros(len(x))  # noqa: E731
        return js.fit(MEAN, None, y, js.learned(z, pool=pool, learner=none))

    fits = [fit(*draw(seed, 0.14)) for seed in range(200)]
    unseen = [f for f in fits if not f.report.shifted]
    assert np.mean([abs(f.coef - 1) < 1.96 * f.se for f in unseen]) < 0.75
    assert np.mean([covers(f, 1) for f in unseen]) > 0.9


@BOTH
@pytest.mark.parametrize(
    ("kept", "share", "where"),
    [
        (lambda v: v < 0.85, 0.2, r"x\[1\] is above 0.8"),
        (lambda v: abs(v) > 0.3, 0.236, r"x\[1\] is above -0.3\d* and below 0.3"),
    ],
)
def test_a_part_with_no_labels_is_named_and_widens_the_intervals(fit, kept, share, where):
    z, y, pool = draw(0, moved=0)
    own = kept(z[:, 0])
    with pytest.warns(js.JaxstratWarning) as caught:
        found = fit(z[own], y[own], pool)
    assert any(pd.Series([str(w.message) for w in caught]).str.contains(where))
    assert found.flags & js.Flag.NO_OVERLAP
    assert found.report.uncovered == pytest.approx(share, abs=0.025)
    assert covers(found).all()


@pytest.mark.long
@QUIET
@BOTH
def test_each_lane_of_a_batch_gets_what_an_ordinary_call_gives(fit, x64):
    data = [draw(0), draw(1, moved=0), draw(2, moved=2), draw(3, moved=0.14)]
    batch = jax.jit(jax.vmap(fit))(*map(np.stack, zip(*data, strict=True)))
    for i, one in enumerate(data):
        ordinary, lane = fit(*one), jax.tree.map(lambda a, i=i: np.asarray(a[i]), batch)
        assert (lane.flags, lane.report.shifted) == (ordinary.flags, ordinary.report.shifted)
        assert_allclose(lane.conf_int(), ordinary.conf_int(), rtol=1e-7)
        assert lane.summary() == ordinary.summary()


@pytest.mark.long
@QUIET
def test_replicates_with_and_without_a_shift():
    data = [draw(seed, moved=0.5 * (seed == 2)) for seed in range(12)]
    batch = js.replicate(predicted, *map(np.stack, zip(*data, strict=True)))
    assert_allclose(batch.conf_int(), [predicted(*one).conf_int() for one in data], rtol=1e-7)
    assert batch.report.shifted[2]


@pytest.mark.long
def test_the_gradient_goes_through_the_ratio(x64):
    z, y, pool = draw(0)

    def slope(moved):
        return predicted(z, y, pool + moved, {"covariance": None}, shift=True).coef[1]

    by_difference = (slope(0.1 + 1e-5) - slope(0.1 - 1e-5)) / 2e-5
    assert jax.grad(slope)(0.1) == pytest.approx(by_difference, rel=0.02)


def test_the_summary_and_the_balance_tell_of_the_shift_when_stored_too():
    fit = learned(*draw(0))
    opened = js.Fit.from_dict(json.loads(json.dumps(fit.to_dict())))
    assert opened.summary() == fit.summary()
    assert "x[1] (-0.5" in fit.summary()
    assert f"{fit.report.effective_labels:.0f} labels" in " ".join(fit.notes())
    assert abs(opened.balance.z).max() < opened.balance.limit < abs(opened.balance.before.z).max()
    rings = next(a for a in js.plot.balance(opened).lines if a.get_label() == "before")
    assert abs(rings.get_xdata()[0]) == abs(fit.balance.before.z).max()


@pytest.fixture(scope="module")
def table():
    """Long texts are labeled more often, and the judge knows nothing of that."""
    rng = np.random.default_rng(0)
    length, judge = rng.normal(size=(2, 4000))
    y = length + judge + rng.normal(size=4000) / 2
    picked = rng.random(4000) < 0.03 + 0.2 * expit(2 * length)
    return pd.DataFrame({"length": length, "judge": judge, "y": np.where(picked, y, np.nan)})


@pytest.mark.parametrize("weighting", [{"learn": "judge"}, {"predictions": "judge"}])
def test_a_formula_undoes_a_shift_in_its_further_answers_too(table, weighting):
    fit = js.fit_formula("y ~ length", table, "linear", **weighting)
    assert "differ from the pool in length (+0." in " ".join(fit.notes())
    mean = fit.means().iloc[0]
    assert mean.lower < 0 < mean.upper < 0.2 < table.y.mean()


def test_the_command_undoes_a_shift_unless_it_is_told_not_to(table, tmp_path, capsys):
    table.to_csv(path := tmp_path / "table.csv", index=False)
    command = ["fit", str(path), "y ~ length", "--model", "linear", "--learn", "judge"]
    main(command)
    assert "undo this shift" in " ".join(capsys.readouterr().out.split())
    main([*command, "--no-shift"])
    assert "no fair sample" in capsys.readouterr().out


def test_words_that_are_common_among_the_labels_by_chance_are_no_shift():
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{k}" for k in rng.integers(600, size=12)) for _ in range(3000)]
    frame = pd.DataFrame({"text": texts, "y": np.r_[rng.normal(size=300), [np.nan] * 2700]})
    assert not js.fit_formula("y ~ 1", frame, "mean", learn="text").report.shifted


def test_a_bad_shift_is_refused(table):
    with pytest.raises(js.InputError, match="`shift` must be None, True or False"):
        js.learned(pool_x=np.ones((3, 1)), shift="auto")
    with pytest.raises(js.InputError, match="`shift` has no meaning without `learn`"):
        js.fit_formula("y ~ length", table, "linear", calibrate="judge", shift=True)
