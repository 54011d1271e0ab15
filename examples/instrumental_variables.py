"""The effect of a treatment that shares a hidden cause with the outcome, through an instrument."""

import jax
import numpy as np

import jaxstrat as js

Rows = dict[str, np.ndarray]


def psi(theta: jax.Array, x: dict[str, jax.Array], y: jax.Array) -> jax.Array:
    """The residual is uncorrelated with the instruments. No loss has this as its gradient."""
    return x["instruments"] * (y - theta @ x["regressors"])


model = js.Equations(psi, init=np.zeros(2))
TRUTH = np.array([1.0, 2.0])


def draw(rng: np.random.Generator, n: int) -> tuple[Rows, np.ndarray, np.ndarray]:
    """Simulated rows, with their outcome and a biased guess at it."""
    instrument, hidden, noise, error = rng.normal(size=(4, n))
    treatment, one = instrument + hidden, np.ones(n)
    x = {"instruments": np.c_[one, instrument], "regressors": np.c_[one, treatment]}
    y = x["regressors"] @ TRUTH + hidden + noise
    return x, y, 0.5 + y + 0.7 * error


def main() -> None:
    pool_x, y, guess = draw(np.random.default_rng(0), 5000)
    x = jax.tree.map(lambda column: column[:300], pool_x)
    weighting = js.prediction_powered(guess[:300], pool_x=pool_x, pool_y_pred=guess)
    print(js.fit(model, x, y[:300], weighting, names=["intercept", "treatment"]).summary())


if __name__ == "__main__":
    main()
