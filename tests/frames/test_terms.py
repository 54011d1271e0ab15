"""The formula's right side, and the columns that it reads."""

import warnings

import numpy as np
import pandas as pd
import pytest
from frames.reviews import FORMULA, assert_same, changed, clean_fit, reviews

import jaxstrat as js


def fit(table, formula=FORMULA, **options):
    return js.fit_formula(formula, table, strata="judge", **options)


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: t.convert_dtypes(),
        lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
        lambda t: t.astype(dict.fromkeys(["topic", "judge", "human"], "category")),
        lambda t: t.assign(topic=pd.Categorical(t.topic, ["café", "code", "math", "unused"])),
        lambda t: t.assign(length=t.length.astype(str), human=t.human.fillna(" ")),
        lambda t: t.assign(topic=t.topic.map({"café": 2.0, "code": 10.0, "math": 11.0})),
        lambda t: t.set_index(["topic", "judge"], drop=False),
        lambda t: t.rename(columns=str.title).assign(C=1),
        lambda t: t.to_dict("list"),
        lambda t: changed(t, 1, "length", None),  # an unlabeled row's terms aren't needed
    ],
)
def test_the_way_a_table_is_stored_changes_nothing(convert):
    assert_same(fit(convert(reviews())), clean_fit())


@pytest.mark.parametrize(
    "formula",
    [
        "human ~ `my length` + topic",
        "human ~ I(`my length`) + C(topic, Treatment('café'))",
        "human ~ Q('my length') + I(topic == 'code') + I(topic == 'math')",
        "I(human == 'yes') ~ .",
    ],
)
def test_spellings_of_one_model(formula):
    assert_same(fit(reviews().rename(columns={"length": "my length"}), formula), clean_fit())


@pytest.mark.parametrize("formula", [FORMULA, "human ~ np.tanh(length)"])
@pytest.mark.parametrize("word", ["about 5", "no", "#DIV/0!"])
def test_a_stray_word_among_numbers_names_its_row(formula, word):
    with pytest.raises(js.InputError, match=f"row 17 of the table, column 'length' holds '{word}'"):
        fit(changed(reviews(), 17, "length", word), formula)


@pytest.mark.parametrize(
    ("table", "formula", "message"),
    [
        (changed(reviews(), 9, "length", None), FORMULA, "row 9 .* 'length' is empty"),
        (changed(reviews(), 9, "length", "NA"), FORMULA, "row 9 .* 'NA'"),
        (changed(reviews(), 9, "topic", " "), FORMULA, "row 9 .* 'topic' is empty"),
        (changed(reviews(), 9, "topic", None).set_axis([0] * 600), FORMULA, "at position 9"),
        (reviews().assign(length=lambda t: t.length.astype(str) + " cm"), FORMULA, "plain numbers"),
        (reviews().assign(length=pd.Timestamp(0)), FORMULA, "dates or times"),
        (reviews().assign(topic=[[1]] * 600), FORMULA, "nested values"),
        (reviews().rename(columns={"topic": "length"}), "human ~ length", "2 columns called"),
        (reviews(), "human ~ log(length)", r"'log\(length\)' is nan in row 9"),
        (reviews(), "human ~ lenght", "Did you mean 'length'"),
        (reviews(), "human ~ scale(lenght)", "Did you mean 'length'"),
        (reviews(), "humn ~ length", "Did you mean 'human'"),
        (reviews(), "human ~ f(length)", "'f' is not defined"),
        (reviews(), "human ~ C(topic, levels=['code', 'math'])", "café"),
        (reviews(), "human ~ length +", "Can't parse"),
        (reviews(), "length", "Can't find the outcome"),
        (reviews(), "human + topic ~ length", "one outcome"),
        (reviews(), "human ~ 0", "no terms"),
        (reviews().head(0), FORMULA, "no rows"),
        (np.zeros((3, 2)), FORMULA, "Expected a pandas, polars or Arrow table"),
    ],
)
def test_refusals(table, formula, message):
    with pytest.raises(js.InputError, match=message):
        fit(table, formula)


def test_a_level_among_the_unlabeled_rows_alone_is_named():
    table = changed(reviews(), [1, 2], "topic", "poetry").assign(guess=0.5)
    with pytest.warns(js.JaxstratWarning, match="No labeled row has 'poetry'.* 2 such rows"):
        assert_same(fit(table), clean_fit())
    for options in {"predictions": "guess"}, {"calibrate": "topic"}:
        with pytest.raises(js.InputError, match="No labeled row has 'poetry'"):
            js.fit_formula(FORMULA, table, **options)


@pytest.mark.parametrize(
    "terms",
    [
        "*".join(f"v{i}" for i in range(40)),
        ".**12",
        ".**2",
        ":".join(f"C(v{i} > 0)" for i in range(40)),
        "C(v0):C(v1)",
        "C(v0)*poly(v1, 6)",
    ],
)
def test_a_formula_of_too_many_columns_is_refused_before_it_is_expanded(terms):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 50))).add_prefix("v")
    with pytest.raises(js.InputError, match="the limit is 1,000 columns"):
        fit(reviews().join(wide), f"human ~ {terms}")


def test_the_limit_counts_the_columns_of_crossed_factors_exactly():
    row = np.arange(600)
    table = reviews().assign(a=row % 7, b=row % 11, c=row % 13)
    with pytest.raises(js.InputError, match="1,001 columns"):
        fit(table, "human ~ C(a)*C(b)*C(c)")


def test_names_and_cells_are_neither_run_nor_rendered(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    table = reviews().rename(columns={"length": code, "human": "<i>y"})
    table["topic"] = table.topic.replace({"code": code + "{0}", "math": "z<script>"})
    table.loc[1, "topic"] = "<img src=x>"
    with warnings.catch_warnings(action="ignore", category=js.JaxstratWarning):
        result = fit(table, "`<i>y` ~ .")
    assert_same(result, clean_fit())
    assert not list(tmp_path.iterdir())
    page = result._repr_html_()
    for tag in "<script>", "<img src=x>", "<i>":
        assert tag not in page
        assert tag.replace("<", "&lt;").replace(">", "&gt;") in page


@pytest.mark.parametrize(
    "term", ["g", "C(g)", "C(g, Treatment('__b'))", "C(g, contr.sum)", "0 + g", "g:x + x - 1"]
)
def test_a_level_may_start_with_two_underscores(unfitted, term):
    def columns(*levels):
        table = {"g": np.tile(levels, 4), "x": np.arange(12.0), "y": np.arange(12.0)}
        return unfitted(f"y ~ {term.replace('__b', levels[1])}", table).fit.x

    np.testing.assert_array_equal(columns("__a", "__b", "__c"), columns("a", "b", "c"))


@pytest.mark.parametrize(
    "term",
    [
        "bs(x, df=10**9)",
        "bs(x, None, None, 10**9)",
        "cr(x, 10**9)",
        "cc(x, knots=np.linspace(1, 2, 10**5))",
        "poly(x, 10**9)",
        "hashed(x, levels=10**9)",
        "C(k, levels=range(10**9))",
        "hashed(k, 900):C(k, levels=range(900))",
    ],
)
def test_a_wide_transform_is_refused_before_it_is_expanded(term):
    with pytest.raises(js.InputError, match="the limit is 1,000 columns"):
        js.fit_formula(f"y ~ {term}", {"x": range(50), "k": [0, 1] * 25, "y": [0, 1] * 25})


@pytest.mark.filterwarnings("ignore")
def test_a_level_that_is_not_listed_is_refused_whatever_becomes_of_warnings(unfitted):
    table = {"k": [0, 1, 2] * 4, "y": np.arange(12.0)}
    assert unfitted("y ~ C(k, levels=[2, 1, 0])", table).fit.x[0].tolist() == [1, 0, 1]
    with pytest.raises(js.InputError, match="'2', outside of the nominated levels"):
        unfitted("y ~ C(k, levels=[1, 0])", table)


def test_a_guess_may_be_in_the_outcome_and_set_the_strata():
    guess = np.tile(["a", "b", "b", "c"], 50)
    y = np.where(np.arange(200) % 3 == 0, "a", "b")
    table = pd.DataFrame({"guess": guess, "y": np.where(np.arange(200) < 90, y, None)})
    by_stratum = pd.Series(y == guess)[:90].groupby(guess[:90]).mean()
    found = js.fit_formula("I(y == guess) ~ 1", table, "mean", strata="guess")
    assert found.coef[0] == pytest.approx(by_stratum @ [0.25, 0.5, 0.25])
    with pytest.raises(js.InputError, match="'y' is the outcome"):
        js.fit_formula("I(y == guess) ~ 1", table, "mean", strata="y")
    with pytest.raises(js.InputError, match="compares text with numbers"):
        js.fit_formula("I(y == guess) ~ 1", table.assign(guess=1.0), "mean")
