"""A small neural network with a penalty, and intervals on its predictions.

The weights mean little, since hidden units can swap places or change sign. The predictions don't
depend on that. Their intervals are for the penalized network's best fit to the population, not for
the true curve.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jaxstrat as js

HIDDEN = 3
POINTS = np.linspace(-1.5, 1.5, 5)[:, None]
# The penalty makes J invertible where the data can't tell the weights apart.
PENALTY = {"w": 0.003, "b": 0.003, "v": 0.003, "offset": 0.0}


def predict(params: dict[str, jax.Array], x: jax.Array) -> jax.Array:
    return jnp.tanh(x @ params["w"] + params["b"]) @ params["v"] + params["offset"]


def log_prob(params: dict[str, jax.Array], x: jax.Array, y: jax.Array) -> jax.Array:
    return -((y - predict(params, x)) ** 2) / 2


# All zeros would be a saddle point, so the units start spread over the range of x.
model = js.Model(
    log_prob,
    init={
        "w": np.ones((1, HIDDEN)),
        "b": np.linspace(-1, 1, HIDDEN),
        "v": np.full(HIDDEN, 0.1),
        "offset": 0.0,
    },
)


def predictions(params: dict[str, jax.Array]) -> jax.Array:
    return predict(params, jnp.asarray(POINTS))


def draw(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Simulated rows, on a curve that three units can only approximate."""
    x = rng.uniform(-2, 2, (n, 1))
    return x, np.sin(2.5 * x[:, 0] + 0.5) + 0.3 * rng.normal(size=n)


def strata(x: np.ndarray) -> np.ndarray:
    return np.digitize(x[:, 0], np.linspace(-1.5, 1.5, 7))


def main() -> None:
    pool_x, pool_y = draw(np.random.default_rng(0), 20_000)
    x, y = pool_x[:500], pool_y[:500]
    fit = js.fit(model, x, y, js.post_stratify(strata(x), pool=strata(pool_x)), penalty=PENALTY)
    curve = fit.estimate(predictions)
    print("    x  prediction  95% interval")
    for (point,), value, (low, high) in zip(POINTS, curve.value, curve.conf_int(), strict=True):
        print(f"{point:5.2f}  {value:10.3f}  {low:6.3f} {high:6.3f}")


if __name__ == "__main__":
    main()
