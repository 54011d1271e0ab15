"""A linear-chain conditional random field, on sequences of unequal length.

One example is a whole sequence, padded to a common length. `x` holds its features and its true
length, and `y` its tags.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jaxstrat as js

TAGS, FEATURES, LONGEST = 3, 2, 6


def log_prob(params: dict[str, jax.Array], x: dict[str, jax.Array], y: jax.Array) -> jax.Array:
    # Tag 0 is the reference, and scores 0 alone and beside any tag. Without that, J is singular.
    emission = jnp.pad(x["features"] @ params["emission"].T, ((0, 0), (1, 0)))
    transition = jnp.pad(params["transition"], ((1, 0), (1, 0)))
    real = jnp.arange(len(y)) < x["length"]

    tags = jax.nn.one_hot(y, TAGS) * real[:, None]
    score = (tags * emission).sum() + (tags[:-1] @ transition * tags[1:]).sum()

    def forward(alpha: jax.Array, position: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        here, is_real = position
        extended = jax.nn.logsumexp(alpha[:, None] + transition, axis=0) + here
        return jnp.where(is_real, extended, alpha), None

    alpha, _ = jax.lax.scan(forward, emission[0], (emission[1:], real[1:]))
    return score - jax.nn.logsumexp(alpha)


model = js.Model(
    log_prob,
    init={"emission": np.zeros((TAGS - 1, FEATURES)), "transition": np.zeros((TAGS - 1, TAGS - 1))},
)


def draw(rng: np.random.Generator, n: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Simulated sequences. Short ones favour tag 2, which the model doesn't know."""
    length, signal = rng.integers(1, LONGEST + 1, n), rng.normal(size=(n, LONGEST))
    tags = np.zeros((n, LONGEST), int)
    for t in range(LONGEST):
        appeal = np.outer(signal[:, t], [0, 1, -1]) + np.outer(4 - length, [0, 0, 1])
        if t:
            appeal += np.eye(TAGS)[tags[:, t - 1]]
        tags[:, t] = (appeal + rng.gumbel(size=(n, TAGS))).argmax(1)
    real = np.arange(LONGEST) < length[:, None]
    features = np.stack([real, real * signal], axis=-1)
    return {"features": features, "length": length}, real * tags


def strata(x: dict[str, np.ndarray]) -> np.ndarray:
    return x["length"] - 1


def main() -> None:
    pool_x, pool_y = draw(np.random.default_rng(0), 20_000)
    x, y = jax.tree.map(lambda column: column[:500], (pool_x, pool_y))
    print(js.fit(model, x, y, js.post_stratify(strata(x), pool=strata(pool_x))).summary())


if __name__ == "__main__":
    main()
