"""Rows that are split over several devices."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxstrat._base.arrays import PyTree, is_sharded
from jaxstrat._base.errors import InputError


def shard_rows(data: PyTree) -> tuple[PyTree, int]:
    """If any array is sharded, split all of them by rows over its devices, and count those.

    The new mesh leaves every other array's layout to the compiler, whatever the axis types of
    the user's own mesh.
    """
    sharded = [leaf for leaf in jax.tree.leaves(data) if is_sharded(leaf)]
    if not sharded:
        return data, 1
    sharding = sharded[0].sharding
    in_order = sharding.mesh.devices.flat if hasattr(sharding, "mesh") else sharding.device_set
    mesh = Mesh(np.array(list(in_order)), "rows")
    if len(sharded[0]) % mesh.size:
        raise InputError(
            f"{len(sharded[0])} sharded rows don't divide evenly over {mesh.size} devices. "
            "Add rows, and give them a count of 0 in `counts`."
        )
    return jax.device_put(data, NamedSharding(mesh, PartitionSpec("rows"))), mesh.size
