"""A last layer on sentence embeddings, as an Equinox module, with and without the unlabeled mail.

Run it as `python -m examples.mail_embeddings FOLDER`, or by `make mail`.
"""

import sys
import warnings
from pathlib import Path

import equinox as eqx
import jax
import numpy as np

import jaxstrat as js
from examples.corpus import embed, read_corpus

LABELS, DRAWS = 1000, 10


def log_prob(layer: eqx.nn.Linear, x: jax.Array, y: jax.Array) -> jax.Array:
    return y * layer(x) - jax.nn.softplus(layer(x))


def main(folder: Path) -> None:
    texts, spam, _ = read_corpus(folder)
    x, rng = embed(texts, folder / "embeddings.npy"), np.random.default_rng(0)
    model = js.Model(log_prob, eqx.nn.Linear(x.shape[1], "scalar", key=jax.random.key(0)))
    some = x[rng.choice(len(spam), 10)]
    options = {"penalty": 1e-4, "quantities": lambda layer: jax.vmap(layer)(some)}
    # The intervals are for the log odds that the same layer would give with every label.
    target = js.fit(model, x, spam, **options).quantities.value

    found = []
    for _ in range(DRAWS):
        rows = rng.choice(len(spam), min(LABELS, len(spam) // 2), replace=False)
        for weighting in None, js.learned(pool_x=x):
            fit = js.fit(model, x[rows], spam[rows], weighting, **options)
            margin = np.delete((2 * spam - 1) * jax.vmap(fit.params)(x), rows)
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

    print(f"{len(fit.coef)} parameters   log loss  errors  width  covered  flagged")
    for name, row in zip(
        ["labels alone", "learned"], np.reshape(found, (DRAWS, 2, -1)).mean(0), strict=True
    ):
        print("{:16} {:8.3f} {:7.1%} {:6.2f} {:8.0%} {:8.0%}".format(name, *row))


if __name__ == "__main__":
    warnings.simplefilter("ignore", js.JaxstratWarning)  # they are counted
    main(Path(sys.argv[1]))
