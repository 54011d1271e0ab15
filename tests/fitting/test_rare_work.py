"""Work that is left out of a program is never missed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxstrat._numerics.branches import lean, loop_with_rare_work, only_if, rarely


def halved_if_large(value):
    return rarely(value > 10, lambda v: v / 2, value)


def in_a_loop(value):
    return loop_with_rare_work(lambda v: v < 20, lambda v: halved_if_large(v) * 3, value)


def in_a_scan(value):
    return lax.scan(lambda v, _: (halved_if_large(v), None), value, length=1)[0]


@pytest.mark.parametrize(
    ("f", "start", "right", "lacking"),
    [
        (halved_if_large, 4.0, 4, False),
        (halved_if_large, 12.0, 6, True),
        (in_a_loop, 3.0, 27, False),
        (in_a_loop, 5.0, 22.5, True),
        (in_a_scan, 12.0, 6, False),
        (jax.jit(in_a_loop), 5.0, 22.5, False),
        (lambda v: jax.vmap(halved_if_large)(v[None])[0], 12.0, 6, False),
    ],
)
def test_a_result_is_right_or_says_what_it_lacks(f, start, right, lacking):
    found, lacks = jax.jit(lambda v: lean(lambda: f(v)))(start)
    assert lacks == lacking
    assert (found == right) != lacking
    assert jax.jit(f)(start) == right


def test_a_batch_runs_a_branch_only_if_some_lane_needs_it():
    runs = []

    def update(value):
        jax.debug.callback(lambda: runs.append(1))
        return -value

    batched = jax.jit(jax.vmap(jax.vmap(lambda v: only_if(v > 2, update, v))))
    values = jnp.arange(4.0).reshape(2, 2)
    np.testing.assert_array_equal(batched(values / 2), values / 2)
    assert not runs
    np.testing.assert_array_equal(batched(values), [[0, 1], [2, -3]])
    assert runs
