"""How the tests are compiled, and a fixture that counts compilations.

Compiling takes most of the tests' time, so XLA is told to be as quick about it as it can. A test
that asks for `optimized` is compiled as a user's code is.
"""

import gc
import os

import jax
import pytest

QUICK = "jax_disable_most_optimizations"


def pytest_configure():
    jax.config.update(QUICK, True)
    os.environ[QUICK.upper()] = "1"  # for the processes that tests start
    # Tracing makes millions of objects that JAX keeps, so searching them for garbage is wasted.
    gc.set_threshold(100_000, 20, 100)


@pytest.fixture
def optimized():
    """For a test of what the compiler does, or whose programs run for longer than they compile.

    A program that an earlier test has compiled stays as it is.
    """
    jax.config.update(QUICK, False)
    yield
    jax.config.update(QUICK, True)


@pytest.fixture
def compilations():
    """A list that gains an entry for each program that is compiled."""
    seen = []

    def listen(event, *_, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
