"""Weighted pools, survey designs and second phases, against R's survey package."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxstrat as js

DATA = Path(__file__).parents[1] / "data"
R = json.loads((DATA / "design_cases.json").read_text())
FORMULA = "binary ~ x + topic"
CLUSTERS = {"groups": "psu", "design_strata": "stratum", "pool_weights": "w"}
DESIGNS = {
    "strata": {"design_strata": "stratum", "base_weights": "w"},
    "strata_sizes": {"design_strata": "stratum", "population_size": "rows"},
    "one_size": {"population_size": 1000},
    "clusters": CLUSTERS,
    "clusters_sizes": CLUSTERS | {"population_size": "psus"},
    "post_stratified": CLUSTERS
    | {"population_size": "psus", "strata": "guess", "marginal": {0: 3000, 1: 2000}},
}


@pytest.fixture
def table():
    return pd.read_csv(DATA / "design_cases.csv")


def second_phase(table, *dear):
    return table.assign(**{name: table[name].where(table.second) for name in dear})


def assert_as_r(estimate, se, expected, rtol=1e-5):
    assert_allclose(estimate, expected["coef"], rtol=1e-7)
    assert_allclose(se, expected["se"], rtol=rtol)


@pytest.mark.parametrize("name", DESIGNS)
def test_a_design_has_the_coefficients_of_r(table, name):
    fit = js.fit_formula(FORMULA, table, covariance="plugin", **DESIGNS[name])
    assert_as_r(fit.coef, fit.se, R["one_phase"][name]["logistic"])
    assert fit.dof == (R["one_phase"][name]["dof"] if "groups" in DESIGNS[name] else None)


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[] if n == "clusters_sizes" else pytest.mark.long) for n in DESIGNS],
)
def test_a_design_has_the_means_and_totals_of_r(table, name):
    fit = js.fit_formula("real ~ 1", table, "mean", covariance="plugin", **DESIGNS[name])
    for answer in "means", "totals":
        found = getattr(fit, answer)("topic")
        assert_as_r(found.estimate, found.std_error, R["one_phase"][name][answer])


@pytest.mark.parametrize("name", ["strata_sizes", "clusters_sizes"])
def test_a_wholly_labeled_pool_is_just_the_survey(table, name):
    """Whatever the weighting moves from the labels' part of the variance into the pool's."""
    fit = js.fit_formula(FORMULA, table, strata="guess", covariance="plugin", **DESIGNS[name])
    assert_as_r(fit.coef, fit.se, R["one_phase"][name]["logistic"])


def test_a_weighted_pool_keeps_its_weights(table):
    fit = js.fit_formula(FORMULA, table, strata="guess", pool_weights="w", covariance="plugin")
    alone = js.fit_formula(FORMULA, table, base_weights="w", covariance="plugin")
    assert_allclose(fit.coef, R["one_phase"]["strata"]["logistic"]["coef"], rtol=1e-7)
    assert_allclose(fit.cov, alone.cov, rtol=1e-8)


def test_a_survey_weight_given_as_a_base_weight_is_pointed_out(table, unfitted):
    table["by_stratum"] = table.rows / table.groupby("stratum").rows.transform("size")
    for rows in table, table.assign(binary=table.binary.where(table.index % 3 == 0)):
        with pytest.warns(js.JaxstratWarning, match="give it as `pool_weights`"):
            unfitted(FORMULA, rows, strata="stratum", base_weights="by_stratum")
    inverse_chance = table.groupby("cell").cell.transform("size") / 40
    rows = second_phase(table, "binary").assign(b=inverse_chance)
    unfitted(FORMULA, rows, strata="cell", base_weights="b")


@pytest.mark.parametrize(
    ("name", "design"),
    [("plain", {}), ("sizes", {"design_strata": "guess", "population_size": "guessed"})],
)
def test_a_dear_predictor_matches_twophase(table, name, design):
    """R divides by one label less in each stratum of 40, which adds 1.3% to a standard error."""
    rows, options = second_phase(table, "topic"), {"covariance": "plugin", **design}
    fit = js.fit_formula(FORMULA, rows, dear="topic", strata=["binary", "guess"], **options)
    assert_as_r(fit.coef, fit.se, R["two_phase"][name], rtol=0.013)
    assert fit.n == 160


@pytest.mark.long
def test_guesses_of_dear_columns_are_the_array_call(table):
    rows = table.assign(topic=table.topic.where(table.index % 2 == 0))
    known = rows.topic.notna().to_numpy()
    x, guessed = (
        np.column_stack([np.ones(len(rows)), rows.x, c]) for c in (rows.topic, rows.guess)
    )
    y = rows.binary.to_numpy()
    weighting = js.prediction_powered(
        y[known], x_pred=guessed[known], pool_x=guessed, pool_y_pred=y
    )
    expected = js.fit(js.models.logistic(), x[known], y[known], weighting)
    words = {0: "other", 1: "tax"}
    as_text = rows.assign(topic=rows.topic.map(words), guess=rows.guess.map(words))
    for data, options in [
        (rows, {"dear": ["topic"], "predictions": {"topic": "guess"}}),
        (as_text, {"dear": "topic", "predictions": "guess"}),
        (rows[known], {"predictions": {"topic": "guess"}, "pool": rows.drop(columns="topic")}),
    ]:
        fit = js.fit_formula(FORMULA, data, **options)
        assert_allclose(fit.coef, expected.coef, rtol=1e-9)
        assert_allclose(fit.cov, expected.cov, rtol=1e-9)


@pytest.mark.long
def test_perfect_guesses_give_the_fit_to_every_row(table):
    rows = second_phase(table.assign(second=table.index % 2 == 0), "topic", "binary")
    rows = rows.assign(a=table.topic, b=table.binary)
    fit = js.fit_formula(FORMULA, rows, predictions={"topic": "a", "binary": "b"})
    whole = js.fit_formula(FORMULA, table, covariance="plugin")
    assert_allclose(fit.coef, whole.coef, atol=0.01 * whole.se.min())  # after 3 Newton steps
    assert_allclose(fit.se, whole.se, rtol=0.15)


def test_a_row_is_labeled_when_all_its_dear_columns_are_filled(table, unfitted):
    rows = table.assign(
        topic=table.topic.where(table.index < 300), x=table.x.where(table.index >= 100)
    )
    fit = unfitted(FORMULA, rows, dear=["topic", "x"], strata="guess")
    assert_allclose(fit.fit.y, table.binary[100:300])
    assert "Taken as unlabeled: 275 rows with only some." in fit.notes()


def test_a_census_has_no_sampling_error(table):
    fit = js.fit_formula(FORMULA, table, population_size=len(table))
    assert_allclose(fit.conf_int(), np.column_stack([fit.coef] * 2), atol=1e-12)


def test_a_stratum_of_one_group_is_measured_from_the_whole_mean(table):
    rows = table[(table.stratum > 1) | (table.psu == 1)]
    with pytest.warns(js.JaxstratWarning, match="only one group"):
        fit = js.fit_formula("real ~ 1", rows, "mean", covariance="plugin", **CLUSTERS)
    effect = rows.w * (rows.real - fit.coef[0]) / rows.w.sum()
    totals = effect.groupby([rows.stratum, rows.psu]).sum().groupby("stratum")
    assert_allclose(fit.cov, (totals.var() * totals.size()).fillna(totals.sum() ** 2).sum())
    assert "39 groups, 4 design strata" in fit.summary()
    assert (
        js.Fit.from_dict(json.loads(json.dumps(fit.fit.to_dict()))).summary() == fit.fit.summary()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "name it in `dear`"),
        ({"dear": "topic", "strata": "topic"}, "'topic' is `dear`, so it can't"),
        ({"dear": "topic", "learn": "guess"}, "Give a guess at it in `predictions`"),
        ({"dear": ["topic", "x"], "predictions": "guess"}, "which guess is for which"),
        ({"dear": ["topic", "x"], "predictions": {"topic": "guess"}}, "has none for 'x'"),
        ({"dear": "topic", "predictions": {"x": "guess"}}, "which `dear` doesn't name"),
        ({"dear": "topic", "population_size": 0.2}, "not a sampling fraction"),
        ({"dear": "topic", "population_size": "rows"}, "something else in others"),
        ({"dear": "topic", "population_size": 900, "design_strata": "stratum"}, "not one number"),
        ({"dear": "topic", "pool_weights": "x"}, "a weight can't be negative"),
        ({"dear": "topic", "chances": "w"}, "above 0 and at most 1"),
        ({"dear": "topic", "pool_weights": [1.0]}, "the name of one column"),
    ],
)
def test_refusals(table, options, message):
    with pytest.raises(js.InputError, match=message):
        js.fit_formula(FORMULA, second_phase(table, "topic"), **options)


def test_a_labeled_row_needs_its_outcome(table):
    with pytest.raises(js.InputError, match="name it in `dear` too"):
        js.fit_formula(FORMULA, second_phase(table, "binary"), dear="topic")


def test_na_beside_empty_cells_in_a_dear_column_of_words_is_refused():
    table = {"y": np.arange(40.0), "region": ["EU", "AS", "NA", None] * 10}
    with pytest.raises(js.InputError, match="'NA', which may be a level"):
        js.fit_formula("y ~ 1", table, "mean", dear="region")
    table["region"] = ["EU", "AS", "NA", "NA"] * 10
    assert js.fit_formula("y ~ 1", table, "mean", dear="region").n == 20
