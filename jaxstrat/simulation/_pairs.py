"""A population as a data set: one row for each pair of a cell and a label."""

from itertools import chain
from typing import NamedTuple

import jax
import numpy as np

from jaxstrat._base.errors import FitError, InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._fitting.arguments import Caller
from jaxstrat._fitting.entry import fit_for
from jaxstrat._input.checks import run_checks
from jaxstrat._input.padding import Padding
from jaxstrat._numerics.arrays import flatten
from jaxstrat._numerics.backend import arithmetic
from jaxstrat._numerics.blocks import Rows
from jaxstrat.models._loss import RowLoss
from jaxstrat.models._model import Model, as_pytree, check_model, free_part
from jaxstrat.models._objective import Objective
from jaxstrat.models._penalty import Penalty


class Pairs(NamedTuple):
    """Row k·L + l holds cell k with label l. `eta` has shape (K, L)."""

    x: PyTree
    y: PyTree
    eta: Array

    def per_pair(self, per_cell: Array) -> Array:
        """Each cell's value, on each of its rows."""
        return per_cell.repeat(self.eta.shape[1], axis=0)

    def joint(self, q: Array) -> Array:
        """q(x) η(y|x), per row."""
        return (q[:, None] * self.eta).ravel()


def as_rows(model: Model, x: PyTree, labels: PyTree, eta: Array) -> Pairs:
    check_model(model)
    if model._structure.form != "rows":
        raise InputError(
            "A Population's exact results need a smooth loss for each row, which equations, joint "
            "models and quantiles lack. Simulate those with js.study."
        )
    x, labels = model._x.read(x, "x"), model._y.read(labels, "labels")
    run_checks(chain(model._x.checks(x, "x"), model._y.checks(labels, "labels")), None, throw=True)
    cell, label = np.divmod(np.arange(eta.size), eta.shape[1])
    return Pairs(jax.tree.map(lambda a: a[cell], x), jax.tree.map(lambda a: a[label], labels), eta)


def objective(model: Model, params: PyTree, rows: Pairs, q: Array) -> Objective:
    """The risk under q. A pair that can't occur is left out, whatever its loss."""
    model, params, _ = free_part(model, params, "params")
    mass, theta = rows.joint(q), flatten(params)
    possible = Padding(len(mass), len(mass), mass > 0)((rows.x, rows.y))
    loss = RowLoss(as_pytree(model.log_prob), model._structure, params)
    return Objective(loss, Rows(possible, len(theta)), mass, Penalty(np.zeros(len(theta))))


def risk(model: Model, params: PyTree, rows: Pairs, q: Array) -> Array:
    model, params, _ = free_part(model, params, "params")
    with arithmetic():
        return objective(model, params, rows, q).risk(flatten(params))


def best_fit(model: Model, rows: Pairs, q: Array) -> PyTree:
    """θ*, the parameters of least risk under q."""

    def row_name(row: int) -> str:
        return "cell {} with label {}".format(*divmod(row, rows.eta.shape[1]))

    counts = rows.joint(q) * rows.eta.size
    try:
        fit = fit_for(Caller(row_name), model, rows.x, rows.y, None, counts=counts, covariance=None)
    except FitError as error:
        raise type(error)(
            f"The model has no single best fit θ* to this population. {error} "
            "Here, a penalty has to be a term of the model's own `log_prob`.",
            error.status,
        ) from None
    return fit.params
