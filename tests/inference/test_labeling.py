"""Labeling is a second phase, items may have several raters, and groups may cross."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxstrat as js
from jaxstrat import cli

MEAN, PLUGIN = js.models.mean(), {"covariance": "plugin"}
RNG = np.random.default_rng(0)
GROUP, PLACE = np.divmod(np.arange(600), 20)
Y = 5 + RNG.normal(size=30)[GROUP] + RNG.normal(size=600)


def mean_of(labeled, y=Y, columns=(), **options):
    table = {"y": np.where(labeled, y, np.nan), "g": GROUP, **dict(columns)}
    return js.fit_formula("y ~ 1", table, "mean", **PLUGIN, **options)


def test_so_many_labels_in_every_group_have_the_variance_of_a_stratified_sample():
    own = PLACE < 4
    textbook = (1 - 4 / 20) * Y[own].reshape(30, 4).var(1, ddof=1).mean() / 120
    fit = mean_of(own, groups="g", population_size=30)
    design = {"groups": GROUP[own], "pool_groups": GROUP, "population_size": 30}
    assert_allclose([fit.cov, js.fit(MEAN, None, Y[own], **design, **PLUGIN).cov], textbook)
    assert_allclose(fit.totals().estimate, 600 * Y[own].mean())


def test_two_stages_have_the_textbook_variance():
    own = Y[PLACE < 4].reshape(30, 4)
    between, within = own.mean(1).var(ddof=1), own.var(1, ddof=1).mean()
    fit = mean_of(PLACE < 4, groups="g", population_size=40)
    assert_allclose(fit.cov, (1 - 0.75) * between / 30 + 0.75 * (1 - 4 / 20) * within / 120)


@pytest.mark.parametrize("weighting", [{}, {"strata": "all", "marginal": {1: 600}}])
def test_design_strata_may_have_been_labeled_at_different_rates(weighting):
    labels, columns = np.where(GROUP < 10, 10, 4), {"h": GROUP < 10, "all": np.ones(600, int)}
    columns["size"] = np.where(GROUP < 10, 10, 20)
    design = {"groups": "g", "design_strata": "h", "population_size": "size"}
    fit = mean_of(labels > PLACE, columns=columns, **design, **weighting)
    groups = pd.Series(Y[labels > PLACE]).groupby(GROUP[labels > PLACE])
    assert_allclose(fit.coef, groups.mean().mean())
    assert_allclose(fit.cov, (groups.var() * (1 / groups.size() - 1 / 20)).sum() / 900, rtol=0.15)


def test_whole_groups_that_were_labeled_by_chance_have_horvitz_and_thompson_s_variance():
    chance, own = np.where(GROUP < 10, 1.0, 0.5), (GROUP < 10) | (GROUP % 2 == 0)
    fit = mean_of(own, columns={"p": chance}, groups="g", chances="p", population_size=30)
    effects = np.bincount(GROUP, own * (Y - fit.coef) / chance / 600)
    assert_allclose(fit.cov, (1 - chance[::20]) @ effects**2)


@pytest.mark.parametrize("given", ["chances", "base_weights", "labeled rows", "arrays"])
def test_a_row_that_was_sure_of_a_label_adds_no_noise(given):
    chance, own = np.where(PLACE < 15, 1.0, 0.2), PLACE <= 15
    columns, options = {"p": chance, "b": 1 / chance}, {"population_size": 600}
    if given == "arrays":
        fit = js.fit(
            MEAN, None, Y[own], js.importance_weights(7 / chance[own]), **options, **PLUGIN
        )
    elif given == "labeled rows":
        table = {"y": Y[own], "p": chance[own]}
        fit = js.fit_formula("y ~ 1", table, "mean", chances="p", **options, **PLUGIN)
    else:
        fit = mean_of(
            own, columns=columns, **{given: "p" if given == "chances" else "b"}, **options
        )
    effects = (Y - fit.coef)[own] / chance[own] / 600
    assert_allclose(fit.cov, (1 - chance[own]) @ effects**2, rtol=1 / own.sum())


@pytest.mark.parametrize("groups", ["g", None])
def test_units_without_an_answer_stay_in_the_design(groups):
    """The formula of R's svytotal with na.rm = TRUE."""
    own, columns = GROUP % 7 > 0, {"w": 10.0 + PLACE, "h": GROUP // 10}
    fit = mean_of(own, columns=columns, base_weights="w", design_strata="h", groups=groups)
    units = (own * columns["w"] * Y).reshape(3, -1, 20 if groups else 1).sum(2)
    found = fit.totals()
    assert_allclose(found.estimate, units.sum())
    assert_allclose(found.std_error**2, units.shape[1] * units.var(1, ddof=1).sum())


def test_a_population_that_could_mean_two_things_is_refused():
    with pytest.raises(js.InputError, match=r"number of rows, 600.*give its 30 groups"):
        mean_of(GROUP < 20, groups="g", population_size=600)
    with pytest.raises(js.InputError, match="Every group of the population has labels"):
        js.fit(MEAN, None, Y[::5], groups=GROUP[::5], population_size=30)
    with pytest.raises(js.InputError, match="some rows got no label"):
        mean_of(True, columns={"p": np.full(600, 0.2)}, chances="p", groups="g", population_size=40)


@pytest.fixture(scope="module")
def rated():
    """Flagged items are labeled more often, and bad ones get more ratings."""
    rng = np.random.default_rng(1)
    items = pd.DataFrame({"item": np.arange(900), "flag": 1 * (np.arange(900) < 300)})
    quality = rng.normal(size=900) - 2 * items.flag.to_numpy()
    picked = np.flatnonzero(rng.random(900) < 0.1 + 0.2 * items.flag)
    rows = picked.repeat(np.where(quality[picked] < -1, 4, 2))
    ratings = {"item": rows, "rater": rng.integers(25, size=len(rows))}
    return items, pd.DataFrame(ratings | {"y": quality[rows] + rng.normal(size=len(rows)) / 3})


@pytest.mark.parametrize("finite", [{}, {"population_size": 900}])
@pytest.mark.parametrize("joined", [True, False])
def test_an_item_counts_once_however_many_ratings_it_has(rated, joined, finite):
    items, ratings = rated
    options = {"strata": "flag", **PLUGIN, **finite}
    means = items.assign(y=ratings.groupby("item").y.mean())
    expected = js.fit_formula("y ~ 1", means, "mean", **options)
    table = items.merge(ratings, how="left" if joined else "inner")
    pool = None if joined else items
    fit = js.fit_formula("y ~ 1", table, "mean", groups="item", pool=pool, **options)
    assert_allclose([fit.coef, fit.se], [expected.coef, expected.se])
    assert_allclose(fit.totals().estimate, 900 * expected.coef)
    assert "Each of the 900 items counts once." in " ".join(fit.notes())


def test_a_pool_that_was_joined_to_its_ratings_is_refused_on_arrays(rated):
    table = rated[0].merge(rated[1], how="left")
    own = table.dropna()
    weighting = js.post_stratify(own.flag, pool=table.flag)
    with pytest.raises(js.InputError, match="each item in the pool once"):
        js.fit(MEAN, None, own.y, weighting, groups=own.item, pool_groups=table.item)


def test_batches_of_different_items_are_not_ratings():
    own = GROUP < 12
    columns = {"g": np.where(own, GROUP, 100 + np.arange(600)), "s": PLACE % 2}
    assert "counts once" not in mean_of(own, columns=columns, strata="s", groups="g").summary()


X = np.column_stack([np.ones(600), RNG.normal(size=600) + RNG.normal(size=20)[PLACE]])
CROSSED, WAYS = Y + X[:, 1] + RNG.normal(size=20)[PLACE], np.column_stack([GROUP, PLACE // 2])


def test_two_way_clustering_is_that_of_statsmodels():
    options = {"groups": WAYS, "use_correction": False}
    expected = sm.OLS(CROSSED, X).fit(cov_type="cluster", cov_kwds=options).cov_params()
    for ways in WAYS, pd.DataFrame(WAYS[:, ::-1].astype(str)):
        fit = js.fit(js.models.linear(), X, CROSSED, groups=ways, **PLUGIN)
        assert_allclose(fit.cov, expected)
        assert (fit.dof, fit.flags) == (9, 0)


def test_the_command_clusters_two_ways_by_leaving_out_each_group(tmp_path, capsys):
    def jackknife(groups):
        moves = [CROSSED[groups != g].mean() - CROSSED.mean() for g in np.unique(groups)]
        return np.square(moves).sum() * (1 - 1 / len(moves))

    pd.DataFrame({"y": CROSSED, "a": GROUP, "b": PLACE}).to_csv(tmp_path / "t.csv", index=False)
    cli.main(["fit", str(tmp_path / "t.csv"), "y ~ 1", "--model=mean", "--groups=a,b", "--json"])
    se = js.FormulaFit.from_dict(json.loads(capsys.readouterr().out)).tidy().std_error
    assert_allclose(se**2, jackknife(GROUP) + jackknife(PLACE) - jackknife(np.arange(600)))


def test_two_way_clustering_leaves_no_negative_variance():
    board = (-1.0) ** (GROUP + PLACE) + (GROUP % 2) / 100
    one, two = (js.fit(MEAN, None, board, groups=g, **PLUGIN) for g in (GROUP, np.c_[GROUP, PLACE]))
    assert_allclose(two.cov, one.cov / 2)


@pytest.mark.long
def test_raters_who_are_missing_in_the_pool_are_the_same_when_traced(x64):
    own = PLACE % 3 == 0

    def fit(y, pool):
        weighting = js.calibrate(X[own, 1], pool=X[:, 1])
        design = {"groups": pool[own], "pool_groups": pool, "population_size": 45}
        return js.fit(MEAN, None, y, weighting, **design).conf_int()

    given = CROSSED[own], np.column_stack([GROUP, np.where(own, np.arange(600) % 23, np.nan)])
    assert_allclose(jax.jit(fit)(*given), fit(*given), rtol=1e-9)


def test_a_pool_must_say_whether_it_has_groups():
    own, pool = GROUP < 15, pd.DataFrame({"s": PLACE % 2})
    given = MEAN, None, Y[own], js.post_stratify(pool.s[own], pool=pool.s)
    with pytest.raises(js.InputError, match="`pool_groups`, or pool_groups=False"):
        js.fit(*given, groups=GROUP[own])
    with pytest.raises(js.InputError, match="the pool has no column 'g'"):
        mean_of(own, columns=pool, strata="s", groups="g", pool=pool)
    fit = mean_of(own, columns=pool, strata="s", groups="g", pool=pool.assign(g=np.nan))
    assert_allclose(fit.cov, js.fit(*given, groups=GROUP[own], pool_groups=False, **PLUGIN).cov)
    with pytest.raises(js.InputError, match="two ways at most"):
        js.fit(MEAN, None, Y, groups=np.c_[WAYS, PLACE])


def test_a_stored_fit_still_tells_of_flags_that_are_no_longer_raised():
    flags = js.Flag.CROSSED_GROUPS | js.Flag.UNGROUPED_POOL
    stored = js.fit(MEAN, None, Y, groups=GROUP).to_dict() | {"flags": int(flags)}
    notes = " ".join(js.Fit.from_dict(stored).notes())
    assert "not two-way clustering" in notes
    assert "taken as independent" in notes


def test_the_summary_credits_the_allocation_and_not_a_useless_pool():
    small = np.arange(600) < 60
    table = {"y": np.where(np.arange(600) < 120, np.random.default_rng(2).normal(size=600), np.nan)}
    fit = js.fit_formula("y ~ small", table | {"small": small}, "linear", strata="small", **PLUGIN)
    header, _, slope = (line.split() for line in fit.summary().splitlines()[3:6])
    a, b = table["y"][:60].var(), table["y"][60:120].var()
    assert header[-3:] == ["gain", "pool", "allocation"]
    assert_allclose(np.array(slope[-2:], float), [1, (a / 12 + b / 108) * 60 / (a + b)], atol=0.005)
