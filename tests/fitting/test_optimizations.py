"""The tests marked `optimized` are compiled as a user's code is."""

import re

import jax
import numpy as np
import pytest

pytestmark = pytest.mark.optimized


def test_the_optimizer_unrolls_and_vectorizes_a_loop(tmp_path):
    """XLA writes out the code before and after LLVM's passes, unless it came from a cache."""
    values = jax.device_put(np.ones(4096, np.float32), jax.devices("cpu")[0])
    for folder in (tmp_path / "first", tmp_path / "again"):
        jax.jit(lambda a: a * a + a).lower(values).compile({"xla_dump_to": str(folder)})
        before, after = (
            sum(len(re.findall(r"<\d+ x float>", path.read_text())) for path in folder.glob(name))
            for name in ("*ir-no-opt*.ll", "*ir-with-opt*.ll")
        )
        assert after > before
