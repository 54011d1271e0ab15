"""A study pairs by name whatever has names: truths, rows, standard errors and measures."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxstrat as js


def study(draw, truth, replicates=4, options=(), **estimators):
    def with_numpy(key, **setting):
        return draw(np.random.default_rng(jax.random.key_data(key).tolist()), **setting)

    given = {"truth": truth, "replicates": replicates, "key": jax.random.key(0), "jit": False}
    return js.study(with_numpy, estimators, **given | dict(options))


def by_term(found, values):
    return dict(zip(found.names, values, strict=True))


def table(estimate, **keys):
    estimate = np.asarray(estimate, float)
    numbers = {"estimate": estimate, "std_error": estimate / 10}
    return pd.DataFrame(keys | numbers | {"lower": estimate - 1, "upper": estimate + 2})


def games(rng):
    a, b = rng.random((600, 3)).argsort(1)[:, :2].T
    players = np.array([2, 9, 10])
    won = a - b + rng.logistic(size=600) > 0
    return pd.DataFrame({"a": players[a], "b": players[b], "won": won})


def board(data):
    return js.fit_formula("won ~ versus(a, b)", data).leaderboard()


@pytest.mark.parametrize("form", [dict, pd.Series])
def test_a_leaderboard_s_truth_and_measures_go_by_player(form):
    measures = {
        "rank": lambda found, _: found["rank"],
        "named": lambda found, _: found.set_index("player")["rank"].sort_index(),
        "turned": lambda found, _: found["rank"][::-1],
    }
    truth = form({2: -1.0, 9: 0.0, 10: 1.0})
    found = study(games, truth, options={"measures": measures}, board=board)["board"]
    assert abs(found.bias).max() < 0.15
    for name in measures:
        assert by_term(found, getattr(found, name)) == {"2": 3, "9": 2, "10": 1}


def test_a_leaderboard_refuses_a_truth_with_no_names():
    with pytest.raises(js.InputError, match="by the players' names"):
        study(games, [-1, 0, 1], board=board)


def shuffled(rng):
    return table([10, 20, 30], term="mean", g=list("abc")).sample(frac=1, random_state=rng)


@pytest.mark.parametrize("index", [lambda t: t, lambda t: t.set_index(["term", "g"])])
def test_rows_may_change_their_order_if_the_truth_names_them(tmp_path, index):
    truth = {"mean, g=c": 27.0, "mean, g=a": 9.0, "mean, g=b": 18.0}
    options = {"measures": {"own": lambda found, _: found.upper.to_numpy()}, "checkpoint": tmp_path}
    for replicates in 1, 2, 3, 9:
        found = study(shuffled, truth, replicates, options, means=index)["means"]
    bias = np.array([{"a": 1, "b": 2, "c": 3}[name[-1]] for name in found.names])
    assert_allclose([found.bias, found.se, found.own], [bias, bias, 10 * bias + 2])
    assert_allclose(found.intervals[..., 0], np.tile(10 * bias - 1, (9, 1)))
    assert not found.sd.any()


def test_rows_that_change_their_order_are_refused_early_if_the_truth_does_not():
    seen = []
    with pytest.raises(js.InputError, match="in the same order unless"):
        study(shuffled, [9, 18, 27], 1000, means=lambda data: seen.append(1) or data)
    assert len(seen) < 10


@pytest.mark.parametrize("column", ["rank", "system", "metric", "player"])
def test_a_subgroup_s_column_may_have_any_name(column):
    def means(rng):
        return table([1, 2], term="mean", **{column: ["z", rng.choice(["a", "b"])]})

    found = study(means, [0, 0], 1, means=lambda data: data)["means"]
    assert found.names[0] == f"mean, {column}=z" and list(found.bias) == [1, 2]
    with pytest.raises(js.InputError, match="the same ones every time"):
        study(means, [0, 0], 20, means=lambda data: data)


def test_tables_stand_side_by_side_by_a_subgroup_called_rank():
    means = table([1, 2], term="mean", rank=["full", "junior"])
    assert list(js.side_by_side({"a": means, "b": means}).estimate) == [1, 1, 2, 2]
    labels = js.plot.intervals(means).get_yticklabels()
    assert {label.get_text() for label in labels} == {"full", "junior"}


def test_rows_that_are_alike_are_numbered():
    found = study(lambda _: table([1, 2, 3], term=["a", "m", "m"]), [0] * 3, t=lambda data: data)
    assert found["t"].names == ("a", "m", "m (2)")


def test_a_series_goes_by_its_numbers():
    def shares(rng):
        return pd.Series(rng.choice([1, 2, 3], 2000, p=[0.2, 0.4, 0.4]), name="g")

    found = study(
        shares,
        pd.Series({1: 0.2, 2: 0.4, 3: 0.4}),
        8,
        counted=lambda g: g.value_counts(normalize=True),
        bare=lambda g: np.bincount(g)[1:] / len(g),
    )
    order = [found["counted"].names.index(g) for g in "123"]
    assert_allclose(found["counted"].errors[:, order], found["bare"].errors)
    assert found["bare"].names != found["counted"].names


def test_numbers_that_name_no_term_count_as_places_only_if_they_rise():
    def means(_):
        return table([10, 20, 30], term="mean", g=[1, 2, 3])

    for index in [1, 2, 3], [0.1, 0.5, 0.9], pd.interval_range(0, 3):
        assert not study(means, pd.Series([10, 20, 30], index), m=lambda t: t)["m"].bias.any()
    with pytest.raises(js.InputError, match=r"all the terms, \['mean, g=1'"):
        study(means, pd.Series({3: 30, 1: 10, 2: 20}), m=lambda t: t)


def test_what_is_left_of_row_numbers_names_nothing():
    found = study(shuffled, [0, 0, 0], 9, m=lambda t: t.reset_index().sort_values("g").estimate)
    assert list(found["m"].bias) == [10, 20, 30]


def test_standard_errors_and_intervals_go_by_the_estimate_s_index():
    def given(_):
        return table([10, 20], term=["z", "a"]).set_index("term")

    def own(t, ends):
        return {"estimate": t.estimate, "se": t.std_error[::-1], "conf_int": ends(t[::-1])}

    for ends in (lambda t: t[["lower", "upper"]]), (lambda t: (t.lower, t.upper)):
        found = study(given, [0, 0], own=lambda t, ends=ends: own(t, ends))["own"]
        assert_allclose([found.se, found.intervals[0, :, 0]], [[1, 2], [9, 19]])
    with pytest.raises(js.InputError, match="is indexed by"):
        study(given, [0, 0], own=lambda t: {"estimate": t.estimate, "se": t.upper.add_prefix("x")})


def test_estimators_whose_terms_are_in_other_places_are_not_paired_by_place():
    def given(_):
        return pd.Series({"one": 1.0, "z": 2.0, "a": 3.0})

    estimators = {"first": lambda s: s[:2], "last": lambda s: s[1:]}
    with pytest.raises(js.InputError, match="'z' in different places"):
        study(given, [1, 2], **estimators)
    found = study(given, {"first": [0, 1], "last": [1, 0]}, **estimators)
    with pytest.raises(js.InputError, match="can't be compared term by term"):
        found.mse_ratio("first", "last")


def test_a_missing_row_is_named():
    def means(rng):
        return table([1, 2], g=["a", "b"])[: rng.integers(1, 3)]

    with pytest.raises(js.InputError, match=r"(?s)gave no \['g=b'\].*in replicate"):
        study(means, {"g=a": 0, "g=b": 0}, 20, m=lambda t: t)


def separable(rng, slope):
    x = rng.normal(size=40)
    return pd.DataFrame({"x": x, "y": slope * x + rng.logistic(size=40) > 0})


@pytest.mark.parametrize("form", [list, pd.Series])
def test_a_setting_that_always_fails_has_the_terms_of_the_others(form):
    options = {"grid": {"slope": [1.0, 1e6]}}
    found = study(
        separable,
        lambda slope: form([0, slope]),
        2,
        options,
        f=lambda d: js.fit_formula("y ~ x", d),
    )
    assert list(found.tidy().query("term == 'x'").failed) == [0, 1]


@pytest.mark.parametrize("error", [js.FitError, js.InputError])
def test_a_checkpoint_sees_another_truth_though_the_first_replicate_fails(tmp_path, error):
    def estimator(y):
        if not isinstance(y, jax.core.Tracer):
            raise error("only a traced call works")
        return y

    def run(truth):
        given = {"replicates": 2, "key": jax.random.key(0), "jit": error is js.InputError}
        return js.study(
            jax.random.normal, {"a": estimator}, truth=truth, checkpoint=tmp_path, **given
        )

    run(0.9), run(0.9)
    with pytest.raises(js.InputError, match="the truth or a function has changed"):
        run(0.5)
