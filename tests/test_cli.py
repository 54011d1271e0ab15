import io
import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from frames.reviews import FORMULA, TERMS, changed, clean_fit, reviews

import jaxstrat as js
from jaxstrat import cli

FIT = ["fit", "reviews.csv", FORMULA, "--strata", "judge"]
DOCS = Path(__file__).parent.parent / "docs"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Run in a folder that holds the table."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    # A new process compiles afresh, which is much quicker without optimization.
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    reviews().to_csv("reviews.csv", index=False)


@pytest.fixture
def run(capsys):
    def run(*arguments):
        try:
            status = cli.main(arguments)
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def assert_clean(out, level=0.95):
    rows, fit = json.loads(out)["coefficients"], clean_fit()
    found = [[row[k] for k in ("estimate", "std_error", "lower", "upper", "gain")] for row in rows]
    expected = np.column_stack([fit.coef, fit.se, fit.conf_int(level), fit.gain])
    np.testing.assert_allclose(found, expected, rtol=1e-7)
    assert [row["term"] for row in rows] == TERMS


def test_json_has_the_array_calls_numbers(run):
    status, out, err = run(*FIT, "--json", "--level", "0.9")
    assert (status, err) == (0, "")
    assert_clean(out, 0.9)


def test_the_summary_is_the_formulas(run):
    assert run(*FIT)[1] == js.fit_formula(FORMULA, reviews(), strata="judge").summary() + "\n"


def test_further_answers_follow_the_summary_and_join_the_json(run):
    fit = js.fit_formula(FORMULA, reviews(), strata="judge")
    flags = ["--exponentiate", "--marginal-effects", "--by", "judge", "--at", "length=0,100"]
    stored = json.loads(run(*FIT, *flags, "--json")[1])
    assert_clean(json.dumps(stored))
    assert js.FormulaFit.from_dict(stored).to_dict() == stored
    ratios, effects = (answer["rows"] for answer in stored["answers"].values())
    assert ratios == fit.tidy(exponentiate=True).to_dict("records")
    expected = fit.marginal_effects(by="judge", at={"length": [0, 100]})
    np.testing.assert_allclose([row["upper"] for row in effects], expected.upper)
    assert run(*FIT, *flags)[1].startswith(f"{fit}\n\nExponentiated coefficients:\n")


def test_totals_are_an_answer(run):
    stored = json.loads(run(*FIT, "--outcome-totals", "--json")[1])
    mean = js.fit_formula(FORMULA, reviews(), strata="judge").means().estimate[0]
    total = stored["answers"]["outcome_totals"]["rows"][0]["estimate"]
    assert total == pytest.approx(mean * len(reviews()))


def test_a_pool_in_another_format(run):
    reviews().dropna().to_excel("labels.xlsx", index=False)
    reviews()[["judge"]].to_parquet("pool.parquet")
    assert_clean(run("fit", "labels.xlsx", *FIT[2:], "--pool", "pool.parquet", "--json")[1])


def test_a_marginal_inline_or_from_a_file(run):
    Path("shares.csv").write_text("judge;share\npass;0,7\nfail;0,3\n")
    expected = js.fit_formula(FORMULA, reviews(), strata="judge", marginal={"pass": 7, "fail": 3})
    for marginal in "shares.csv", "fail=30, pass=70":
        rows = json.loads(run(*FIT, "--marginal", marginal, "--json")[1])["coefficients"]
        np.testing.assert_allclose([row["estimate"] for row in rows], expected.coef)


@pytest.mark.long
def test_learn_takes_columns_or_none(run):
    for flags, learn in (["--learn", "judge"], "judge"), (["--learn"], True):
        expected = js.fit_formula(FORMULA, reviews(), learn=learn).summary()
        assert run(*FIT[:3], *flags)[1] == expected + "\n"


def test_what_a_model_file_prints_stays_out_of_the_result(run):
    Path("mine.py").write_text("import jaxstrat\nprint('noise')\nm = jaxstrat.models.logistic()\n")
    status, out, err = run(*FIT, "--model", "mine.py:m", "--json")
    assert (status, err) == (0, "noise\n")
    assert json.loads(out)["model"] == "custom"


def test_warnings_go_to_standard_error_with_escape_codes_made_harmless(run):
    table = changed(reviews(), 1, "topic", "poetry").replace("math", "math\x1b[2J")
    table.to_csv("reviews.csv", index=False)
    status, out, err = run(*FIT)
    assert status == 0
    assert re.fullmatch("jaxstrat: warning: No labeled row has 'poetry'.*\n", err)
    assert "\x1b" not in out
    assert r"math\x1b[2J" in out


def test_the_summary_prints_on_a_windows_1252_console(monkeypatch):
    reviews().replace("math", "数学").to_csv("reviews.csv", index=False)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(console := io.BytesIO(), "cp1252"))
    fit = js.fit_formula(FORMULA, "reviews.csv", strata="judge")
    print(fit, fit.fit.summary())
    assert cli.main(FIT) == 0
    assert console.getvalue().count(rb"[T.\u6570\u5b66]") == 3


@pytest.mark.parametrize(
    ("arguments", "expected", "message"),
    [
        ([], 2, "required"),
        ([*FIT, "--level", "95"], 2, "between 0 and 1"),
        ([*FIT, "--marginal", "pass=1,pass=2"], 2, "each name once"),
        ([*FIT, "--by", "topic"], 2, "--by has no meaning without --marginal-effects"),
        ([*FIT, "--penalty", "lasso"], 2, "a number, auto or firth"),
        ([*FIT, "--tau", "0.9"], 1, "--tau has no meaning unless --model"),
        ([*FIT, "--sep", "ab"], 2, "one character"),
        (["fit", "none.csv", FORMULA], 1, "Can't read none.csv"),
        (["fit", ".", FORMULA], 1, "Can't read"),
        (["fit", "reviews.csv", "human ~ (("], 1, "Can't parse"),
        ([*FIT, "--predictions", "judge"], 1, "--strata and --predictions each"),
        ([*FIT, "--strata", "topic,jugde"], 1, "Did you mean 'judge'"),
        ([*FIT, "--encoding", "klingon"], 1, "--encoding 'klingon' is unknown"),
        ([*FIT, "--model", "logit"], 1, "--model must be one of"),
        ([*FIT, "--model", "none.py:m"], 1, "no file none.py"),
        ([*FIT, "--model", "m.py"], 1, "m.py:name"),
        ([*FIT, "--model", "m.py:other"], 1, "It has broken"),
        ([*FIT, "--model", "m.py:broken"], 1, "ZeroDivisionError"),
        ([*FIT, "--model", "reviews.csv:m"], 1, "Running reviews.csv failed"),
        (
            ["fit", "reviews.csv", "human ~ I(human == 'yes') + topic", *FIT[3:]],
            1,
            "--penalty firth",
        ),
    ],
)
def test_an_error_is_one_line(run, arguments, expected, message):
    Path("m.py").write_text("import jaxstrat\nbroken = jaxstrat.Model(lambda *_: 1 / 0, 0.0)\n")
    status, out, err = run(*arguments)
    assert (status, out) == (expected, "")
    assert re.fullmatch(f"jaxstrat: error: .*{re.escape(message)}.*\n", err)


def test_help_and_version(run):
    assert run("--version") == (0, f"jaxstrat {js.__version__}\n", "")
    flags = set(re.findall(r"--[a-z-]+", run("fit", "--help")[1]))
    assert flags <= set(re.findall(r"--[a-z-]+", (DOCS / "command.md").read_text()))
    assert {"--strata", "--json"} <= flags


def test_the_real_command():
    env = os.environ | {"PYTHONPATH": str(DOCS.parent)}
    command = [sys.executable, "-m", "jaxstrat", *FIT, "--json"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert_clean(done.stdout)


def test_a_learned_fit_imports_no_library_that_it_has_no_use_for():
    unused = "sklearn", "scipy.stats", "scipy.optimize", "optax", "matplotlib", "openpyxl", "tqdm"
    script = f"""
import sys, jaxstrat.cli
status = jaxstrat.cli.main({[*FIT[:3], "--learn", "judge"]})
print(status, [name for name in {unused} if name in sys.modules])
"""
    env = os.environ | {"PYTHONPATH": str(DOCS.parent)}
    output = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert output.splitlines()[-1] == "0 []"


def test_the_large_file_benchmark_runs(run, monkeypatch):
    in_a_new_process = subprocess.run

    def in_this_process(command, **options):
        if command[1:3] != ["-m", "jaxstrat"]:
            return in_a_new_process(command, **options)
        status, out, err = run(*command[3:])
        assert status == 0, err
        return subprocess.CompletedProcess(command, status, out.encode())

    monkeypatch.setattr(subprocess, "run", in_this_process)
    monkeypatch.setattr(sys, "argv", ["large_file", "--tiny", "--out", "out"])
    runpy.run_module("experiments.performance.large_file", run_name="__main__")
    assert "1% labeled, strata" in Path("out/large_file.md").read_text()
