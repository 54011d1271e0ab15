"""The method in plain JAX, with no jaxstrat: weights, Newton's method and a sandwich.

It follows Sokolovska, Cappé and Yvon, "The Asymptotics of Semi-Supervised Learning in
Discriminative Probabilistic Models" (ICML 2008), under the names of their talk. The features take
finitely many values, or cells, whose shares q(x) are known. In jaxstrat the same fit is
`js.fit(model, x, y, js.post_stratify(cell, marginal=q, min_count=0), covariance="plugin")`.
"""

import jax
import jax.numpy as jnp
import numpy as np


def loss(theta: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    """ℓ(y|x; θ) = −log g(y|x; θ) for one row. Here g is logistic, but any smooth model will do."""
    return jax.nn.softplus(theta @ x) - y * (theta @ x)


@jax.jit
def fit(x: jax.Array, y: jax.Array, cell: jax.Array, q: jax.Array) -> dict[str, jax.Array]:
    """Every cell needs some labels, and the fit needs a minimum. Nothing here checks either."""
    # The labels of a cell split its share between them: w = q(x) / N(x).
    N = jnp.bincount(cell, length=len(q))
    w = q[cell] / N[cell]

    def risk(theta: jax.Array) -> jax.Array:
        return w @ jax.vmap(loss, (None, 0, 0))(theta, x, y)

    def newton_step(_: int, theta: jax.Array) -> jax.Array:
        return theta - jnp.linalg.solve(jax.hessian(risk)(theta), jax.grad(risk)(theta))

    theta = jax.lax.fori_loop(0, 20, newton_step, jnp.zeros(x.shape[1]))

    # The weights cancel the part of a score that its cell foretells, and leave the residual.
    score = jax.vmap(jax.grad(loss), (None, 0, 0))(theta, x, y)
    residual = score - jax.ops.segment_sum(score, cell, len(q))[cell] / N[cell, None]

    J = jax.hessian(risk)(theta)  # the curvature of the risk
    I = (w * score.T) @ score  # the variance of the scores
    H = (w * residual.T) @ residual  # their variance within cells, which is never more

    # n times this tends to the talk's J⁻¹HJ⁻¹, since n w tends to 1. Unweighted, it is J⁻¹IJ⁻¹.
    bread = jnp.linalg.inv(J)
    cov = bread @ (w**2 * residual.T) @ residual @ bread
    return {"theta": theta, "J": J, "H": H, "I": I, "cov": cov}


def draw(n: int) -> tuple[np.ndarray, ...]:
    """Labels from η(1|x), which is high in one band of 20 cells, so that the model is wrong."""
    rng, value, q = np.random.default_rng(0), np.linspace(-1, 1, 20), np.arange(20, 40) / 590
    eta = np.where(np.abs(value - 0.3) < 0.4, 0.95, 0.05)
    cell = rng.choice(20, n, p=q)
    return np.column_stack([np.ones(n), value[cell]]), 1.0 * (rng.random(n) < eta[cell]), cell, q


def main() -> None:
    found = fit(*draw(2000))
    print("estimate:", found["theta"], "standard errors:", jnp.sqrt(jnp.diag(found["cov"])))
    for name, weights in ("I", "no weights"), ("H", "the weights"):
        limit = jnp.trace(jnp.linalg.solve(found["J"], found[name])) / 2
        print(f"With {weights}, n × excess risk tends to about ½ tr(J⁻¹{name}) = {limit:.2f}")


if __name__ == "__main__":
    with jax.enable_x64(True):
        main()
