"""winner ~ versus(a, b): the scores, the ways to name a winner, and the ranks."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.optimize import minimize

import jaxstrat as js
from jaxstrat import cli
from jaxstrat.inference._intervals.ranks import rank_intervals

FORMULA, NAMES, N, n = "winner ~ versus(one, two)", np.array(["p", "q", "r", "s"]), 1500, 400
rng = np.random.default_rng(0)
A, B = rng.random((N, 4)).argsort(1)[:, :2].T
LEAD = np.array([0, 0.05, 1.5, 3])[np.c_[A, B]] @ [1, -1] + rng.logistic(size=N)
Y, JUDGE = (np.digitize(v, [-0.3, 0.3]) / 2 for v in (LEAD, LEAD + 0.5 + rng.normal(size=N)))
X = (np.eye(4)[A] - np.eye(4)[B])[:n]


def games(first=1.0, tie=0.5, second=0.0):
    said = {
        k: np.where(v == 1, first, np.where(v, tie, second)) for k, v in dict(y=Y, j=JUDGE).items()
    }
    table = pd.DataFrame(
        {"one": NAMES[A], "two": NAMES[B], "winner": said["y"], "judge": said["j"]}
    )
    return table.assign(winner=table.winner.where(table.index < n))


def by_player(fit):
    return fit.leaderboard().set_index("player").loc[NAMES]


def test_scores_and_errors_are_those_of_a_logistic_regression_on_the_differences():
    fit = js.fit_formula(FORMULA, games(), covariance="plugin")
    peer = sm.GLM(Y[:n], X[:, 1:], sm.families.Binomial()).fit(cov_type="HC0", tol=1e-12)
    centred, board = (np.eye(4) - 0.25)[:, 1:], by_player(fit)
    np.testing.assert_allclose(board.estimate, centred @ peer.params, atol=1e-7)
    variance = np.diagonal(centred @ peer.cov_params() @ centred.T)
    np.testing.assert_allclose(board.std_error**2, variance, rtol=1e-5)
    assert board.best_rank.tolist() == [3, 3, 2, 1] and board.worst_rank.tolist() == [4, 4, 2, 1]
    new = pickle.loads(pickle.dumps(fit)).predict(games()[:5])
    np.testing.assert_allclose(new.estimate, peer.fittedvalues[:5], atol=1e-7)


@pytest.mark.parametrize(
    ("table", "levels"),
    [
        (games(NAMES[A], "Draw", NAMES[B]), None),
        (games("one", "tie (bothbad)", "two"), None),
        (games("A", "tie", "B"), None),
        (games("yes", "tie", "no"), None),
        (games("1-0", "1/2", "0-1"), ["1-0", "1/2", "0-1"]),
        (games(1, 0, 2), [1, 0, 2]),
        (games(0, 0.5, 1), [0, 1]),
    ],
)
def test_each_way_to_name_a_winner_gives_the_fit_on_arrays(table, levels):
    fit = js.fit_formula(FORMULA, table, predictions="judge", levels=levels)
    pairs = np.c_[A, B]
    weighting = js.prediction_powered(JUDGE[:n], pool_x=pairs, pool_y_pred=JUDGE)
    scores = np.r_[0, js.fit(js.models.bradley_terry(4), pairs[:n], Y[:n], weighting).coef]
    np.testing.assert_allclose(by_player(fit).estimate, scores - scores.mean(), atol=1e-6)


def test_names_that_look_like_something_else_change_nothing():
    expected = js.fit_formula(FORMULA, games()).leaderboard().estimate
    swapped = games("A", "tie", "B").rename(columns={"one": "model_a", "two": "model_b"})
    fit = js.fit_formula("winner ~ versus(model_b, model_a)", swapped)
    np.testing.assert_allclose(fit.leaderboard().estimate, expected, atol=1e-7)
    fit = js.fit_formula(FORMULA, games(NAMES[A], "tie", NAMES[B]).replace("s", "NA"))
    np.testing.assert_allclose(fit.leaderboard().estimate, expected, atol=1e-7)


def test_a_contrast_may_name_the_reference():
    fit = js.fit_formula(FORMULA, games())
    found = fit.contrast([f"{name} - p" for name in "qrs"]).estimate
    np.testing.assert_allclose(found, by_player(fit).estimate[1:] - by_player(fit).estimate["p"])


def test_the_ranks_of_a_census_are_exact():
    board = js.fit_formula(FORMULA, games()[:n], population_size=n).leaderboard()
    assert board.best_rank.tolist() == board.worst_rank.tolist() == [1, 2, 3, 4]


def test_a_ridge_shrinks_every_player_alike():
    def loss(score):
        return np.mean(np.logaddexp(0, X @ score) - Y[:n] * (X @ score)) + 0.05 * score @ score / 2

    fit = js.fit_formula(FORMULA, games(), penalty=0.05)
    np.testing.assert_allclose(by_player(fit).estimate, minimize(loss, np.zeros(4)).x, atol=1e-4)


def test_equal_players_are_told_apart_at_tukeys_range():
    def best_rank_of_second(gap):
        value = np.array([gap, 0, *[gap / 2] * 6])
        return rank_intervals(value, np.eye(8), 0.95, None, lambda c: np.zeros((8, 2)))[1, 0]

    tukey = stats.studentized_range.ppf(0.95, 8, np.inf)
    assert [best_rank_of_second(tukey * factor) for factor in (0.98, 1.02)] == [1, 2]


def test_the_command_prints_and_stores_the_leaderboard(tmp_path, capsys):
    games("one", "tie", "two").to_json(path := tmp_path / "g.jsonl", orient="records", lines=True)
    assert cli.main(["fit", str(path), FORMULA, "--predictions", "judge", "--json"]) == 0
    report = js.FormulaFit.from_dict(json.loads(capsys.readouterr().out))
    assert report.model == "bradley_terry"
    assert [row["player"] for row in report.answers["leaderboard"]["rows"]][:2] == ["s", "r"]


def changed(rows, **values):
    table = games(NAMES[A], "tie", NAMES[B])
    table.loc[rows, list(values)] = list(values.values())
    return table


@pytest.mark.parametrize(
    ("formula", "table", "options", "message"),
    [
        (FORMULA + " + judge", games(), {}, "no other term"),
        ("winner ~ versus(one, one)", games(), {}, "two different columns"),
        ("winner ~ one + two", games(), {"model": "bradley_terry"}, "needs a formula such as"),
        (FORMULA, games(), {"model": "probit"}, "drop `model`"),
        (FORMULA, changed([7], winner="nobody"), {}, "row 7 .* doesn't say who won"),
        (FORMULA, games(), {"levels": ["win", "loss"]}, "doesn't say who won"),
        (FORMULA, games(1, 0, 2), {}, "doesn't say who won"),
        (FORMULA, changed([7], one="new", winner="new"), {}, "'new' only won or only lost"),
        (FORMULA, changed([7], one="u", two="v", winner="tie"), {}, "No chain .* 'u', 'v'"),
        (
            FORMULA,
            changed([n], one="u", judge="u"),
            {"predictions": "judge"},
            "has 'u' as a player",
        ),
        (
            FORMULA,
            {"one": [*"ab"], "two": [*"ba"], "winner": [*"aa"]},
            {},
            "may be the winner's side",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::jaxstrat.JaxstratWarning")
def test_refusals(formula, table, options, message):
    with pytest.raises(js.InputError, match=message):
        js.fit_formula(formula, table, **options)


def test_graded_verdicts_need_their_shares():
    shares = {"A>>B": 1, "A>B": 0.75, "A=B": 0.5, "B>A": 0.25, "B>>A": 0}
    grade = np.digitize(-LEAD[:n], [-2, -0.3, 0.3, 2])
    table = games()[:n].assign(winner=np.array(list(shares))[grade])
    with pytest.raises(js.InputError, match="lesser wins"):
        js.fit_formula(FORMULA, table, levels=list(shares))
    theirs = sm.GLM(1 - grade / 4, X[:, 1:], sm.families.Binomial()).fit().params
    score = by_player(js.fit_formula(FORMULA, table, levels=shares)).estimate
    np.testing.assert_allclose(score.iloc[1:] - score.iloc[0], theirs, rtol=1e-6)


def test_a_contrast_takes_no_absent_player_for_arithmetic():
    fit = js.fit_formula(FORMULA, games().replace({"q": "p-1", "r": "7"}))
    score = fit.leaderboard().set_index("player").estimate
    found = fit.contrast(["p-1 - s", "p-s", "p - 1 - s", "`7` - s"]).estimate
    np.testing.assert_allclose(found + score.s, score[["p-1", "p", "p", "7"]] - [0, 0, 1, 0])
    for text in "p-2 - s", "p-2", "p-1-2 - s", "2-p - s", "p-s - p-1", "7 - s":
        with pytest.raises(js.InputError, match=r"is no coefficient|a number or a name"):
            fit.contrast(text)
