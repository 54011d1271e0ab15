"""Wrote fit_*.json, and beside each the summary in fit_*.txt, with the code of commit b1f456a.

    PYTHONPATH=<a checkout of that commit> python tests/data/stored/fit_cases.py

The files stand for what users have on disk, so one that exists is never written again. For a new
format, add cases under new names.
"""

import json
import warnings
from pathlib import Path

import jax
import numpy as np

import jaxstrat as js

FOLDER = Path(__file__).parent
LABELED, POOL = slice(40), 200


def cases():
    rng = np.random.default_rng(0)
    pool_x = np.column_stack([np.ones(POOL), rng.normal(size=POOL)])
    pool_y = 1.0 * (rng.logistic(size=POOL) < pool_x[:, 1])
    guess = np.abs(pool_y - (rng.random(POOL) < 0.15))
    base, groups = rng.uniform(1, 3, 40), np.arange(POOL) // 2
    x, y, side = pool_x[LABELED], pool_y[LABELED], np.where(guess > 0, "high", "low")
    # Two strata have too few labels to be kept.
    region = np.tile(np.repeat(["north", "south", "east", "west"], [20, 17, 2, 1]), POOL // 40)
    predictions = js.prediction_powered(guess[LABELED], pool_x=pool_x, pool_y_pred=guess)

    def fit(weighting=None, y=y, **options):
        return js.fit(js.models.logistic(), x, y, weighting, names=["one", "âge"], **options)

    def lane(y, strata):
        return fit(js.post_stratify(strata, marginal=[0.4, 0.6]), y)

    separated = 1.0 * (x[:, 1] > 0)
    with jax.enable_x64(True):
        strata = np.tile(guess[LABELED].astype(int), (3, 1))
        batch = jax.vmap(lane)(np.stack([y, separated, 1 - y]), strata)
    return {
        "supervised": fit(),
        "importance": fit(js.importance_weights(base), penalty=0.01, influence=True),
        "strata_marginal": fit(js.post_stratify(side[LABELED], marginal={"low": 2, "high": 3})),
        "strata_pool_merged": fit(js.post_stratify(region[LABELED], pool=region)),
        "clusters": fit(js.cluster_stratify(x[:, 1], pool=pool_x[:, 1], k=3)),
        "calibrated": fit(js.calibrate(x[:, 1], pool=pool_x[:, 1], base_weights=base)),
        "predictions": fit(predictions),
        "grouped": fit(js.post_stratify(side[LABELED], pool=side), groups=groups[LABELED]),
        "failed": fit(y=separated, throw=False),
        "batch": batch,
        "no_covariance": fit(covariance=None),
        "plugin": fit(js.post_stratify(side[LABELED], pool=side), covariance="plugin"),
    }


def summary(fit):
    """A batch has no summary of its own, so it gives those of its lanes."""
    if fit.coef.ndim == 1:
        return fit.summary()
    lanes = (jax.tree.map(lambda a, i=i: np.asarray(a)[i], fit) for i in range(len(fit.coef)))
    return "\n\n".join(lane.summary() for lane in lanes)


def write_once(name, text):
    if not (FOLDER / name).exists():
        (FOLDER / name).write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    warnings.simplefilter("ignore", js.JaxstratWarning)
    for name, fit in cases().items():
        fields = (f" {json.dumps(k)}: {json.dumps(v)}" for k, v in fit.to_dict().items())
        write_once(f"fit_{name}.json", "{\n" + ",\n".join(fields) + "\n}")
        write_once(f"fit_{name}.txt", summary(fit))
    first = js.Fit.from_dict(json.loads((FOLDER / "fit_version_1.json").read_text()))
    write_once("fit_version_1.txt", summary(first))
