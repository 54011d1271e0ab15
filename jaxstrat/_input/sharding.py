"""Rows that are split over several devices."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, get_mesh

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import PyTree
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.arrays import is_sharded


def shard_rows(data: PyTree) -> tuple[PyTree, int]:
    """If any array is sharded, split all of them by rows over its devices, and count those.

    Under `jax.set_mesh` the mesh has to be that one. Otherwise a new one leaves every other
    array's layout to the compiler, whatever the axis types of the user's own.
    """
    sharded = [leaf for leaf in jax.tree.leaves(data) if is_sharded(leaf)]
    if not sharded:
        return data, 1
    sharding = sharded[0].sharding
    in_order = sharding.mesh.devices.flat if hasattr(sharding, "mesh") else sharding.device_set
    mesh = Mesh(np.array(list(in_order)), "rows")
    if not tracing() and not get_mesh().empty:
        mesh = get_mesh()
    if len(sharded[0]) % mesh.size:
        raise InputError(
            f"{len(sharded[0])} sharded rows don't divide evenly over {mesh.size} devices. "
            "Add rows, and give them a count of 0 in `counts`."
        )
    return jax.device_put(data, NamedSharding(mesh, PartitionSpec(mesh.axis_names))), mesh.size
