"""The tests marked `optimized` are compiled as a user's code is."""

import jax
import numpy as np
import pytest

pytestmark = pytest.mark.optimized


def test_the_machine_code_is_that_of_the_highest_level(tmp_path):
    """XLA writes out the code, unless it came from a cache."""
    values = jax.device_put(np.ones(4096, np.float32), jax.devices("cpu")[0])

    def code(name, **options):
        options["xla_dump_to"] = str(tmp_path / name)
        jax.jit(lambda a: a * a + a).lower(values).compile(options)
        return sorted(path.read_bytes() for path in (tmp_path / name).glob("*.o"))

    highest = code("highest", xla_backend_optimization_level=3)
    assert code("first") == code("again") == highest
    assert code("lowest", xla_backend_optimization_level=0) != highest
