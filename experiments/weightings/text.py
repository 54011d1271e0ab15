"""Do clusters of unlabeled mail help a spam filter, with random labels and with biased ones?

The data are the SpamAssassin public corpus: one message a .txt file, in folders whose names say
"spam" or "ham". `make text` fetches it.
"""

import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

import jaxstrat as js
from examples.corpus import read_corpus
from experiments._report import Report

TERMS, TERMS_A_MESSAGE = 2000, 100
# In the biased labeled set, mail from a mailing list is this much likelier to be picked.
BIAS = 10.0


def log_prob(params: dict[str, jax.Array], x: dict[str, jax.Array], y: jax.Array) -> jax.Array:
    z = params["terms"][x["index"]] @ x["value"] + params["intercept"]
    return y * z - jax.nn.softplus(z)


MODEL = js.Model(log_prob, {"terms": np.zeros(TERMS), "intercept": 0.0})


def padded(matrix: Any) -> dict[str, np.ndarray]:
    """Each row's heaviest terms, as indices and values of one length."""
    dense = matrix.toarray()
    index = np.argsort(-dense, axis=1, kind="stable")[:, :TERMS_A_MESSAGE]
    return {"index": index, "value": np.take_along_axis(dense, index, axis=1)}


class Mail:
    """Two thirds of the corpus are the pool, from which labels are drawn. The rest is held out."""

    def __init__(self, folder: Path, ks: list[int]) -> None:
        texts, spam, listed = read_corpus(folder)
        held_out, pool = np.split(np.random.default_rng(0).permutation(len(spam)), [len(spam) // 3])
        words = TfidfVectorizer(max_features=TERMS, sublinear_tf=True, stop_words="english")
        self.bags = words.fit_transform(texts[pool])
        self.x, self.y, self.listed = padded(self.bags), spam[pool], listed[pool]
        self.test_x, self.test_y = padded(words.transform(texts[held_out])), spam[held_out]
        self.clusters = [js.Clusters(self.bags, k) for k in ks]

    def trial(self, rng: np.random.Generator, n: int, bias: float) -> list[tuple[float, float]]:
        """One draw, scored with no weights, each set of clusters and, if biased, the true ratio."""
        chance = np.where(self.listed, bias, 1.0)
        rows = rng.choice(len(chance), n, p=chance / chance.sum())
        strata = [js.cluster_stratify(self.bags[rows], pool=fitted) for fitted in self.clusters]
        # With no covariance only the weights matter, and as plain weights they share one program.
        weights = [np.ones(n), *map(js.sample_weights, strata)]
        return [self.score(rows, w) for w in weights + [1 / chance[rows]] * (bias != 1)]

    def score(self, rows: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
        """The held-out log-loss and error."""
        params = js.fit(
            MODEL,
            {name: column[rows] for name, column in self.x.items()},
            self.y[rows],
            js.importance_weights(weights),
            penalty={"terms": 0.03 / len(rows), "intercept": 0.0},
            solver=js.LBFGS(tolerance=1e-3),
            covariance=None,
        ).params
        z = (params["terms"][self.test_x["index"]] * self.test_x["value"]).sum(1)
        margin = (z + params["intercept"]) * np.where(self.test_y, 1, -1)
        return np.logaddexp(0, -margin).mean(), (margin < 0).mean()


def cells(scores: np.ndarray, digits: int) -> list[str]:
    """The first column's mean, and the others' paired differences from it."""

    def mean(values: np.ndarray, sign: str = "") -> str:
        se = values.std(ddof=1) / np.sqrt(len(values))
        return f"{values.mean():{sign}.{digits}f} ± {se:.{digits}f}"

    return [mean(scores[:, 0]), *(mean(other - scores[:, 0], "+") for other in scores.T[1:])]


def main() -> None:
    report = Report(__doc__, corpus="the folder that holds easy-ham-1, spam-1 and the rest")
    # Biased labels leave some clusters thin or empty, which is part of what is measured.
    warnings.filterwarnings("ignore", "Some strata", js.JaxstratWarning)
    ks, sizes = report.size([3, 10, 30], [3]), report.size([100, 300, 1000], [60])
    mail, rng = Mail(report.args.corpus, ks), np.random.default_rng(1)
    for name, bias in [("text-random", 1.0), ("text-biased", BIAS)]:
        scores = {
            n: np.array([mail.trial(rng, n, bias) for _ in range(report.size(50, 4))])
            for n in report.progress(sizes, name)
        }
        rows = [["log-loss", n, *cells(s[..., 0], 4)] for n, s in scores.items()]
        rows += [["error, %", n, *cells(100 * s[..., 1], 2)] for n, s in scores.items()]
        columns = ["no weights", *(f"{k} clusters" for k in ks)] + ["true ratio"] * (bias != 1)
        report.table(name, ["held-out", "labels", *columns], rows)


if __name__ == "__main__":
    main()
