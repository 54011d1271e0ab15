"""How long is the wait for a first answer, beside bare JAX? Every time is from a new process."""

import re
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxstrat as js
from experiments._report import ROOT, Report
from experiments.performance._bare_jax import LABELS, MODELS, edited, pool, time_bare_fits
from experiments.performance._timing import in_new_process, python, readable, timed

WEIGHTINGS = {
    "strata": lambda x, strata, guess: js.post_stratify(strata[:LABELS], pool=strata),
    "predictions": lambda x, strata, guess: js.prediction_powered(
        guess[:LABELS], pool_x=x, pool_y_pred=guess
    ),
    "learned": lambda x, strata, guess: js.learned(pool_x=x),
}


def time_fits(model: str, weighting: str) -> dict[str, Any]:
    """Each fit's time includes its weighting and its intervals."""
    (log_prob, init, _), (x, y, strata, guess) = MODELS[model], pool(model)

    def fit(log_prob: Callable) -> js.Fit:
        weights = WEIGHTINGS[weighting](x, strata, guess)
        result = js.fit(js.Model(log_prob, init), x[:LABELS], y[:LABELS], weights)
        result.conf_int()
        return result

    def curved(params: Any) -> jax.Array:
        first, *_, last = jax.tree.leaves(params)
        return jax.nn.sigmoid(jnp.sum(first) + last / 2)

    first, found = timed(lambda: fit(log_prob))
    estimate, _ = timed(lambda: found.estimate(curved).conf_int())
    edit, changed = timed(lambda: fit(edited(log_prob)))
    coef = [*found.coef.tolist(), *changed.coef.tolist()]
    return {"first": first, "estimate": estimate, "edit": edit, "coef": coef}


def least(runs: list[dict[str, Any]], key: str) -> float:
    return min(run[key] for run in runs)


def compare(model: str, weightings: list[str], rounds: int) -> tuple[list[float], list[float]]:
    """Bare JAX's two times, and jaxstrat's over them. The two sides take turns."""
    bare, ours = [], {name: [] for name in weightings}
    for _ in range(rounds):
        bare.append(in_new_process(time_bare_fits, model))
        for name, runs in ours.items():
            runs.append(in_new_process(time_fits, model, name))
    np.testing.assert_allclose(ours["strata"][0]["coef"], bare[0]["coef"], atol=1e-5)
    ratios = [
        least(ours[name], key) / least(bare, key) for name in ours for key in ("first", "edit")
    ]
    estimate = max(least(runs, "estimate") for runs in ours.values()) / least(bare, "first")
    return [least(bare, "first"), least(bare, "edit")], [*ratios, estimate]


def first_example(page: str) -> str:
    return re.search(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)[1]


def time_readme() -> float:
    """The example's seconds after the imports, which this module has made."""
    code = first_example("README.md")
    return timed(lambda: exec(code, {"print": str}))[0]


def whole_runs(rounds: int) -> list[list[str]]:
    def line(work: str, ours: Callable[[], float], peer: str, theirs: Callable[[], float]) -> list:
        own, other = np.min([(ours(), theirs()) for _ in range(rounds)], axis=0)
        return [work, readable(own), f"{peer}, {readable(other)}", f"**{own / other:.2f}**"]

    def process(*arguments: str) -> Callable[[], float]:
        return lambda: timed(lambda: python(*arguments))[0]

    exec(first_example("docs/tutorial.md"), tutorial := {})
    with tempfile.TemporaryDirectory() as folder:
        tutorial["answers"].to_csv(path := f"{folder}/answers.csv", index=False)
        return [
            line(
                "the README's example, after the imports",
                partial(in_new_process, time_readme),
                "a bare logistic fit",
                lambda: in_new_process(time_bare_fits, "logistic")["first"],
            ),
            line(
                "the README's example, from starting Python",
                process("-c", first_example("README.md")),
                "importing JAX",
                process("-c", "import jax"),
            ),
            line(
                "the command on the tutorial's table, with `--learn`",
                process("-m", "jaxstrat", "fit", path, "correct ~ topic", "--learn", "judge"),
                "importing JAX, pandas and formulaic",
                process("-c", "import jax, pandas, formulaic"),
            ),
        ]


def main() -> None:
    report = Report(__doc__)
    rounds, weightings = report.size(2, 1), report.size(list(WEIGHTINGS), ["strata"])
    models = report.progress(report.size(list(MODELS), ["logistic"]), "models")
    found = {model: compare(model, weightings, rounds) for model in models}
    lines = [
        [model, ", ".join(map(readable, bare)), *(f"{ratio:.2f}" for ratio in ratios)]
        for model, (bare, ratios) in found.items()
    ]
    worst = np.max([ratios for _, ratios in found.values()], axis=0)
    lines.append(["**the worst**", "", *(f"**{ratio:.2f}**" for ratio in worst)])
    columns = [column for name in weightings for column in (f"{name}: first", "edited")]
    report.table("first-fit", ["model", "bare JAX: first, edited", *columns, "`estimate`"], lines)
    if not report.tiny:
        report.table("first-run", ["work", "jaxstrat", "peer", "ratio"], whole_runs(rounds))


if __name__ == "__main__":
    main()
