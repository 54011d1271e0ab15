"""The guess is f = Σ γφ, over the scores at the predicted label and at two fixed labels.

Each φ gets one scalar γ. A matrix of them would cost more variance than it saves once there are
several parameters.
"""

from dataclasses import dataclass

import numpy as np

from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.control import vmap
from jaxstrat._numerics.linalg import generalized_inverse
from jaxstrat.models._kernel.running import num_in_block
from jaxstrat.models._other_labels import scores_at
from jaxstrat.weighting._control import Control, ControlVariate
from jaxstrat.weighting._guess import within_range_of
from jaxstrat.weighting._prediction.labels import is_class, nearest_labels, predicted_labels


@dataclass(frozen=True)
class PredictedScores(ControlVariate):
    """A block holds x and the predicted labels."""

    fixed: PyTree

    def phi(self, theta: Array, block: Block) -> Array:
        pilot, x, y = self.pilot, block[0], self.pilot.estimator.y
        at_fixed = scores_at(pilot.loss, theta, x, self.fixed, num_in_block(block))

        def scores(labels: PyTree) -> Array:
            # A binary label has no values but the fixed ones, whose scores are at hand.
            if not tracing() and is_class(y):
                is_first, is_second = (labels == label for label in self.fixed.ravel())
                if (is_first | is_second).all():
                    return np.where(is_first, *at_fixed)
            return pilot.scores_at_guess(theta, (x, labels))

        labels, shares = predicted_labels(block[1], y)
        expected = (vmap(scores)(labels) * shares[:, None]).sum(0, keepdims=True)
        return xp.concatenate([expected, at_fixed])

    def likeliest(self, block: Block) -> Block:
        return block[0], nearest_labels(block[1], self.pilot.estimator.y)

    def tested(self, block: Block) -> Block:
        return block[0], within_range_of(self.labeled.data[1])(block[1])

    def best_control(self, theta: Array, g: Array, phi: Array) -> Control:
        """γ is the regression of g on φ, in the pilot's metric."""
        base, mass, metric = self.pilot.weights, self.pilot.mass, self.pilot.metric
        phi_mean = phi @ mass
        C = phi - phi_mean[..., None]
        U = metric @ C

        # A row's part in the variance goes with the square of its weight.
        omega = base * mass / (base @ mass)
        Gamma = xp.einsum("mpb,kpb->mk", C * omega, U)
        size = xp.einsum("mp,pq,mq->m", phi_mean, metric, phi_mean)
        varies = xp.diagonal(Gamma) > tolerances.REDUNDANT**2 * size
        inverse = generalized_inverse(Gamma * varies * varies[:, None])
        gamma = inverse @ xp.einsum("mpb,pb->m", U, (g - (g @ mass)[:, None]) * omega)
        leverage = (xp.einsum("mk,mpb->kpb", inverse, C) * U).sum((0, 1)) * base**2 / (base @ mass)
        on_pool = self.pool.sum(lambda block, q: self.phi(theta, block) @ q, self.pool_mass)
        return Control(
            f=xp.tensordot(gamma, phi, 1),
            pool_mean=gamma @ on_pool,
            own_share=base + leverage / len(g),
            pool_curvature=gamma.sum().clip(0, 1),
            coefficients=gamma,
        )

    def on_pool(self, theta: Array, coefficients: Array, block: Block) -> Array:
        return xp.tensordot(coefficients, self.phi(theta, block), 1)

    def best_round(self, decrements: Array) -> Array:
        """As a rule the last, but a step may have overshot."""
        return xp.where(decrements[-1] < decrements[0], -1, 0)
