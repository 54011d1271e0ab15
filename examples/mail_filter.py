"""A spam filter on the whole vocabulary, from 500 labels, with and without the unlabeled mail.

Run it as `python -m examples.mail_filter FOLDER`, or by `make mail`.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

import jaxstrat as js
from examples.corpus import read_corpus

LABELS, DRAWS = 500, 10


def main(folder: Path) -> None:
    texts, spam, _ = read_corpus(folder)
    words = TfidfVectorizer(sublinear_tf=True).fit_transform(texts)
    x = sparse.hstack([np.ones((len(spam), 1)), words], "csr")
    rng = np.random.default_rng(0)
    some = x[rng.choice(len(spam), 10)].toarray()
    model, options = js.models.logistic(), {"penalty": 1e-4, "throw": False}
    # The intervals are for the log odds that the same filter would give with every label.
    target = some @ js.fit(model, x, spam, covariance=None, **options).coef

    found = []
    for _ in range(DRAWS):
        rows = rng.choice(len(spam), min(LABELS, len(spam) // 2), replace=False)
        for weighting in None, js.learned(pool_x=x):
            fit = js.fit(
                model, x[rows], spam[rows], weighting, quantities=lambda t: some @ t, **options
            )
            margin = np.delete((2 * spam - 1) * (x @ fit.coef), rows)
            low, high = fit.quantities.conf_int().T
            covered = (low <= target) & (target <= high)
            parts = (
                np.logaddexp(0, -margin),
                margin < 0,
                np.median(high - low),
                covered,
                fit.flags > 0,
            )
            found.append(list(map(np.mean, parts)))

    print(f"{x.shape[1]:,} parameters   log loss  errors  width  covered  flagged")
    for name, row in zip(
        ["labels alone", "learned"], np.reshape(found, (DRAWS, 2, -1)).mean(0), strict=True
    ):
        print("{:20} {:8.3f} {:7.1%} {:6.2f} {:8.0%} {:8.0%}".format(name, *row))


if __name__ == "__main__":
    warnings.simplefilter("ignore", js.JaxstratWarning)  # they are counted
    main(Path(sys.argv[1]))
