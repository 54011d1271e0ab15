"""What does a learned weighting gain on mail, from its words and from a sentence embedding?

The corpus is that of weightings/text.py. All of it is the pool and the target.
"""

from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import jaxstrat as js
from examples.corpus import embed, read_corpus
from experiments._measures import paired_ratio
from experiments._report import Report
from experiments.weightings.text import TERMS


def measure(
    task: tuple[Any, ...], y: np.ndarray, known: list[Any], n: int, draws: int
) -> list[str]:
    """For each learner: the excess risk over that of the labels alone, and the coverage."""
    model, x, penalty = task
    best, rng, fits = js.fit(model, x, y, penalty=penalty), np.random.default_rng(n), []
    for _ in range(draws):
        # The pool is drawn too, since the intervals allow for its noise.
        pool = rng.integers(len(y), size=len(y))
        rows, pool_x = pool[:n], None if x is None else x[pool]
        weightings = [
            js.learned(features[rows], pool=features[pool], pool_x=pool_x, learner=learner)
            for features, learner in known
        ]
        labeled = None if x is None else x[rows], y[rows]
        fits.append([js.fit(model, *labeled, w, penalty=penalty) for w in [None, *weightings]])
    errors = np.array([[fit.coef - best.coef for fit in draw] for draw in fits])
    alone, *learned = np.sum(errors @ best.J * errors, axis=-1).T
    low, high = np.moveaxis([[fit.conf_int() for fit in draw[1:]] for draw in fits], -1, 0)
    covered = ((low <= best.coef) & (best.coef <= high)).mean(axis=(0, 2))
    return [f"{paired_ratio(r, alone)} ({c:.0%})" for r, c in zip(learned, covered, strict=True)]


def main() -> None:
    report = Report(__doc__, corpus="the folder that holds easy-ham-1, spam-1 and the rest")
    texts, spam, listed = read_corpus(report.args.corpus)
    words = TfidfVectorizer(max_features=TERMS, sublinear_tf=True, stop_words="english")
    bags, one = words.fit_transform(texts), np.ones(len(spam))
    known = {"words": (bags, LogisticRegression(C=100))}
    if not report.tiny:
        embeddings = embed(texts, report.args.corpus / "embeddings.npy")
        known["embedding"] = embeddings, LogisticRegression(C=100)

    length = np.log([1 + len(text) for text in texts])
    common = np.argsort(-bags.getnnz(axis=0), kind="stable")[:30]
    occurs = (bags[:, common] > 0).toarray()
    tasks = {
        "the share of spam": (js.models.mean(), None, 0.0),
        "spam on length and list": (js.models.logistic(), np.c_[one, length - 7, listed], 0.001),
        "a filter on 30 words": (js.models.logistic(), np.c_[one, occurs], 0.01),
    }
    sizes, draws = report.size([100, 300, 1000], [60]), report.size(100, 2)
    lines = [
        [name, n, *measure(tasks[name], spam, list(known.values()), n, draws)]
        for name in report.progress(list(tasks)[: report.size(3, 1)], "mail")
        for n in sizes
    ]
    report.table("text-learned", ["model", "labels", *known], lines)


if __name__ == "__main__":
    main()
