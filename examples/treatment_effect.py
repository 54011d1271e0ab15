"""An average treatment effect by inverse-probability weighting.

The chance of treatment is estimated too. Stacking its equations with those of the two means gives
the effect a standard error that allows for that.
"""

import jax
import numpy as np
from scipy.special import expit

import jaxstrat as js

Rows = dict[str, np.ndarray]


def psi(params: dict[str, jax.Array], x: dict[str, jax.Array], y: jax.Array) -> list[jax.Array]:
    treated, chance = x["treated"], jax.nn.sigmoid(params["chance"] @ x["covariates"])
    return [
        (treated - chance) * x["covariates"],
        treated / chance * (y - params["if_treated"]),
        (1 - treated) / (1 - chance) * (y - params["if_untreated"]),
        params["if_treated"] - params["if_untreated"] - params["effect"],
    ]


start = {"chance": np.zeros(2), "effect": 0.0, "if_treated": 0.0, "if_untreated": 0.0}
model = js.Equations(psi, start)
TRUTH = np.array([-0.3, 0.6, 1.0, 3.0, 2.0])


def draw(rng: np.random.Generator, n: int) -> tuple[Rows, np.ndarray, np.ndarray]:
    """Simulated rows, with their outcome and a biased guess at it."""
    severity, noise, error = rng.normal(size=(3, n))
    covariates = np.c_[np.ones(n), severity]
    treated = 1.0 * (rng.random(n) < expit(covariates @ TRUTH[:2]))
    y = 2 + treated - severity + noise
    return {"covariates": covariates, "treated": treated}, y, 0.8 * y + 0.4 * error


def main() -> None:
    pool_x, y, guess = draw(np.random.default_rng(0), 5000)
    x = jax.tree.map(lambda column: column[:300], pool_x)
    print(js.fit(model, x, y[:300], js.learned(guess[:300], pool=guess, pool_x=pool_x)).summary())


if __name__ == "__main__":
    main()
