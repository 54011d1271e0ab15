"""Independent implementations in NumPy, and the models that several test files share."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

import jaxstrat as js

MEANS = {"binary": expit, "real": lambda z: z, "count": np.exp}
CURVATURES = {"binary": lambda mu: mu * (1 - mu), "real": np.ones_like, "count": lambda mu: mu}
BUILT_IN = {"binary": js.models.logistic, "real": js.models.linear, "count": js.models.poisson}


def user_logistic(theta, x, y):
    """Not written as a dot product, so that it takes the path of any model."""
    z = (theta * x).sum()
    return y * z - jax.nn.softplus(z)


def user_linear(theta, x, y):
    return -0.5 * (y - theta @ x) ** 2


def user_poisson(theta, x, y):
    return y * (theta @ x) - jnp.exp(theta @ x)


USER_WRITTEN = {"binary": user_logistic, "real": user_linear, "count": user_poisson}


def glm(x, y, w, outcome="binary", start=0.0):
    """Weighted maximum likelihood with the derivatives written out."""
    theta = start + np.zeros(x.shape[1])
    for _ in range(50):
        mu = MEANS[outcome](x @ theta)
        step = np.linalg.solve((x.T * w * CURVATURES[outcome](mu)) @ x, x.T @ (w * (y - mu)))
        theta += step
        if np.abs(step).max() < 1e-13:
            break
    return theta


def stratum_weights(strata, q, base):
    return base * (q / np.bincount(strata, base, len(q)))[strata]


def raked_weights(phi, means, base):
    centred, multiplier = phi - means, np.zeros(phi.shape[1])
    for _ in range(12):
        w = base * np.exp(centred @ multiplier)
        step = np.linalg.solve((centred.T * w) @ centred, w @ centred)
        multiplier -= step
        if np.abs(step).max() < 1e-14:
            break
    return w / w.sum()


def jackknife_se(estimator, units):
    """Leave out one unit at a time. `estimator` takes a 0 or 1 for each row."""
    left_out = np.array([estimator(1.0 * (units != unit)) for unit in np.unique(units)])
    return np.sqrt((len(left_out) - 1) * left_out.var(axis=0))


def coverage(intervals, truth):
    """Per coefficient, over the fits that succeeded."""
    ok = intervals[np.isfinite(intervals).all(axis=(1, 2))]
    return ((ok[..., 0] <= truth) & (truth <= ok[..., 1])).mean(axis=0)


def curved_sample(rng, shape):
    """Features, binary labels for which a logistic model is wrong, and five strata."""
    x = np.stack([np.ones(shape), rng.normal(size=shape), rng.uniform(-1, 1, shape)], axis=-1)
    curve = x[..., 1] + 0.9 * x[..., 1] ** 2 - 0.8 - 0.5 * x[..., 2]
    strata = np.searchsorted([-0.8416212336, -0.2533471031, 0.2533471031, 0.8416212336], x[..., 1])
    return x, 1.0 * (rng.logistic(size=shape) < 2 * curve), strata


def curved_truth():
    """The best logistic fit to the population of `curved_sample`, by quadrature."""
    (a, wa), (b, wb) = np.polynomial.hermite_e.hermegauss(150), np.polynomial.legendre.leggauss(20)
    a, b = (grid.ravel() for grid in np.meshgrid(a, b))
    eta = expit(2 * (a + 0.9 * a**2 - 0.8 - 0.5 * b))
    return glm(np.column_stack([a**0, a, b]), eta, np.outer(wb, wa).ravel())
