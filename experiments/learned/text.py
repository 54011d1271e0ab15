"""What does a learned weighting gain on mail, from its words and from a sentence embedding?

The corpus is that of weightings/text.py. All of it is the pool and the target.
"""

from functools import partial
from typing import Any

import jax
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import jaxstrat as js
from examples.corpus import embed, read_corpus
from experiments._report import Report
from experiments._studies import generator, risk_ratio, study
from experiments.weightings.text import TERMS


def measure(report: Report, task: tuple, y: np.ndarray, known: dict[str, Any], n: int) -> list[str]:
    """For each kind of features: the excess risk over the labels' alone, and the coverage."""
    model, x, penalty = task

    def draw(key: jax.Array) -> np.ndarray:
        """The pool is drawn too, since the intervals allow for its noise."""
        return generator(key).integers(len(y), size=len(y))

    def fit(features: Any, pool: np.ndarray) -> js.Fit:
        own, pool_x = (None, None) if x is None else (x[pool[:n]], x[pool])
        weighting = None
        if features is not None:
            given = {"pool": features[pool], "pool_x": pool_x, "learner": LogisticRegression(C=100)}
            weighting = js.learned(features[pool[:n]], **given)
        return js.fit(model, own, y[pool[:n]], weighting, penalty=penalty)

    fits = {name: partial(fit, features) for name, features in ({"alone": None} | known).items()}
    best = js.fit(model, x, y, penalty=penalty)
    found = study(report, draw, fits, truth=best.coef, replicates=100, tiny=2, jit=False)
    return [f"{risk_ratio(found, k, best.J)} ({found[k].coverage.mean():.0%})" for k in known]


def main() -> None:
    report = Report(__doc__, corpus="the folder that holds easy-ham-1, spam-1 and the rest")
    texts, spam, listed = read_corpus(report.args.corpus)
    words = TfidfVectorizer(max_features=TERMS, sublinear_tf=True, stop_words="english")
    bags, one = words.fit_transform(texts), np.ones(len(spam))
    known = {"words": bags}
    if not report.tiny:
        known["embedding"] = embed(texts, report.args.corpus / "embeddings.npy")

    length = np.log([1 + len(text) for text in texts])
    common = np.argsort(-bags.getnnz(axis=0), kind="stable")[:30]
    occurs = (bags[:, common] > 0).toarray()
    tasks = {
        "the share of spam": (js.models.mean(), None, 0.0),
        "spam on length and list": (js.models.logistic(), np.c_[one, length - 7, listed], 0.001),
        "a filter on 30 words": (js.models.logistic(), np.c_[one, occurs], 0.01),
    }
    lines = [
        [name, n, *measure(report, tasks[name], spam, known, n)]
        for name in list(tasks)[: report.size(3, 1)]
        for n in report.size([100, 300, 1000], [60])
    ]
    report.table("text-learned", ["model", "labels", *known], lines)


if __name__ == "__main__":
    main()
