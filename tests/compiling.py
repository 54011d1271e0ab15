"""How the tests are compiled. Compiling takes most of their time, so there are two runs.

`pytest` makes XLA compile as quickly as it can, and leaves out the tests marked `optimized`.
`pytest --optimized` runs just those, compiled anew and with XLA's defaults, as a user's code is.
"""

import gc
import os
import subprocess
import sys

import jax
import pytest

# XLA's older code generator, with each program in one piece. Together they take under a third
# of the CPU time that a batch of fits otherwise needs to compile. Newer releases lack the first.
OLDER_GENERATOR = "--xla_cpu_use_fusion_emitters=false"
ONE_PIECE = "--xla_cpu_parallel_codegen_split_count=1"
# This holds only under `many_replicates`. Elsewhere JAX lowers the level to 0.
LIGHT_OPTIMIZATION = "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
PROBE = "import jax; jax.jit(lambda: 0).lower().compile()"

# Tests that use the same programs go to one worker, which then traces each program once. The
# longest come first, and every other file goes by itself to the worker that is free.
TOGETHER = {
    "learned": ("weighting/test_learned.",),
    "learned_coverage": ("weighting/test_learned_coverage",),
    "fits": ("bad_input/", "fitting/", "inference/test_jackknife", "results/", "weighting/"),
    "tables": ("frames/", "test_cli", "test_plot"),
    "docs": ("test_docs",),
    "simulations": ("simulation/", "experiments/test_talk"),
}


def pytest_addoption(parser):
    parser.addoption("--optimized", action="store_true", help="run the tests marked `optimized`")


def pytest_configure(config):
    optimized = config.option.optimized
    configure_jax("jax_disable_most_optimizations", not optimized)
    if optimized:
        configure_jax("jax_enable_compilation_cache", False)
    elif not hasattr(config, "workerinput"):
        # The workers, and the processes that tests start, inherit these.
        flags = [flag for flag in (OLDER_GENERATOR, ONE_PIECE) if xla_knows(flag)]
        flags += [LIGHT_OPTIMIZATION, os.environ.get("XLA_FLAGS", "")]
        os.environ["XLA_FLAGS"] = " ".join(flags).strip()
    # Tracing makes millions of objects that JAX keeps, so searching them for garbage is wasted.
    gc.set_threshold(100_000, 20, 100)


def configure_jax(name, value):
    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)


def xla_knows(flag):
    """XLA drops flags between releases, and ends a process that is given one it doesn't know."""
    environment = os.environ | {"XLA_FLAGS": flag}
    probe = subprocess.run([sys.executable, "-c", PROBE], env=environment, capture_output=True)
    return probe.returncode == 0


@pytest.fixture
def many_replicates(request):
    """Optimize a little, for a test whose programs run for longer than they take to compile.

    They then take about three times as long to compile, and a third as long to run. A program
    that an earlier test has compiled stays as it is.
    """
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", not request.config.option.optimized)


def pytest_ignore_collect(collection_path, config):
    """Spare the optimized run from importing files that have no test for it."""
    if config.option.optimized and collection_path.match("test_*.py"):
        return "mark.optimized" not in collection_path.read_text(encoding="utf-8") or None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    def belongs(item):
        return bool(item.get_closest_marker("optimized")) == config.option.optimized

    config.hook.pytest_deselected(items=[item for item in items if not belongs(item)])
    items[:] = sorted(filter(belongs, items), key=group_of)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)[1]))


def group_of(item):
    """The place of a test's group in the order of running, and its name."""
    path = item.nodeid.split("::")[0].removeprefix("tests/")
    for place, (name, prefixes) in enumerate(TOGETHER.items()):
        if path.startswith(prefixes):
            return place, name
    return len(TOGETHER), path
