"""Memory stays bounded, or the call is refused before it allocates."""

import gc
import weakref

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxstrat as js
from jaxstrat._jax import programs
from jaxstrat.models._kernel import running
from jaxstrat.weighting._regressions import Indicators, SparseRefits

Y = np.arange(5.0)
POPULATION = js.Population(None, [1], [0.0, 1.0], [[1, 1]])


def live_programs():
    gc.collect()
    return len(jax.devices()[0].client.live_executables())


def test_the_kernel_of_an_old_model_is_freed(monkeypatch):
    monkeypatch.setattr(running, "_compiled", programs.Compiled(running._kernel, kept=1))

    def fit(shift):
        model = js.Model(lambda theta, _, y: -((y - shift - theta) ** 2), 0.0)
        assert_allclose(js.fit(model, None, Y, covariance=None).coef, 2 - shift)
        return weakref.ref(model.log_prob)

    first, before = fit(1.0), live_programs()
    fit(3.0)
    assert live_programs() <= before
    assert first() is None


@pytest.mark.long
def test_new_functions_given_to_replicate_leave_a_bounded_number_of_programs():
    counts = []
    for shift in range(programs.KEPT + 3):
        assert_allclose(js.replicate(lambda y, shift=shift: y + shift, Y), Y + shift)
        if shift >= programs.KEPT - 1:
            counts.append(live_programs())
    assert max(counts) == counts[0]


def test_new_functions_with_a_loop_leave_no_programs_in_estimate(monkeypatch):
    monkeypatch.setattr(running, "_compiled", programs.Compiled(running._kernel, kept=1))
    fit, counts = js.fit(js.models.mean(), None, Y), []
    for rate in 2.0, 3.0:

        def cubed(theta, rate=rate):
            return jax.lax.fori_loop(0, 3, lambda _, value: rate * value, theta)

        assert_allclose(fit.estimate(cubed).value, 2 * rate**3)
        del cubed
        counts.append(live_programs())
    assert counts[1] <= counts[0]


@pytest.mark.long
def test_groups_by_strata_are_never_held_as_a_table(x64):
    n, groups, strata = 200_000, 100_000, 4_000

    def fit(y, codes):
        weighting = js.post_stratify(codes, marginal=np.ones(strata))
        return js.fit(js.models.mean(), None, y, weighting, groups=np.arange(n) % groups).se

    shapes = [jax.ShapeDtypeStruct((n,), dtype) for dtype in (float, int)]
    memory = jax.jit(fit).lower(*shapes).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 100 * 8 * n


def test_sparse_refits_are_those_of_leaving_out_each_group(x64):
    rng, (n, G, K) = np.random.default_rng(0), (900, 500, 300)
    group = rng.integers(G, size=n)
    # Some groups have several rows in a stratum, and some strata have only one group.
    strata = (group + rng.integers(2, size=n)) % K
    mass, T, d = rng.uniform(1, 2, n), rng.normal(size=(K, 2, 2)), rng.normal(size=(G, 2))
    share = np.bincount(strata, mass, K)

    @jax.jit
    def refit(strata, group, mass, share):
        refits, own = Indicators(strata, mass, share).leave_out(group, G, mass)
        assert isinstance(refits, SparseRefits)
        return refits.times(T, d), own

    rest = np.stack([np.bincount(strata, mass * (group != g), K) for g in range(G)])
    v = np.divide(share, rest, out=np.zeros_like(rest), where=rest > 0)
    product, own = refit(strata, group, mass, share)
    assert (own == 0).any()
    assert_allclose(own, v[group, strata])
    assert_allclose(product, np.einsum("gk,gi,kij->gj", v, d, T))


@pytest.mark.parametrize(
    "call",
    [
        lambda: POPULATION.sample(jax.random.key(0), 10**13),
        lambda: js.replicate(lambda y: jax.numpy.full(10**9, y), np.zeros(10**5)),
        lambda: js.post_stratify([0, 1], pool=[0, 1], num_strata=10**13),
        lambda: js.simulate(
            js.models.mean(), POPULATION, n=9, replicates=10**13, key=jax.random.key(0)
        ),
    ],
    ids=["sample", "replicate", "strata", "simulate"],
)
def test_what_no_memory_holds_is_refused(call):
    with pytest.raises(js.InputError, match="GB of memory"):
        call()


@pytest.mark.parametrize("options", [{"influence": True}, {"groups": np.arange(20_000)}])
def test_an_ordinary_fit_refuses_an_array_that_no_memory_holds(monkeypatch, options):
    """Each row has one index, but an effect on all 100 parameters: 16 MB."""
    model, y = js.Model(lambda t, x, y: -((y - t[x]) ** 2), np.zeros(100)), np.arange(20_000) % 7
    monkeypatch.setattr(programs, "_machine_memory", lambda: 15e6)
    assert js.fit(model, np.arange(len(y)) % 100, y).ok
    with pytest.raises(js.InputError, match="GB of memory"):
        js.fit(model, np.arange(len(y)) % 100, y, **options)


@pytest.mark.skipif(not programs._MAPS.exists(), reason="only Linux limits memory maps")
def test_programs_are_dropped_before_memory_maps_run_out(monkeypatch):
    compiled = programs.Compiled(jax.numpy.sin)
    monkeypatch.setattr(programs, "_caches", programs.WeakSet([compiled._program]))
    before = live_programs()
    for size in range(1, 4):
        compiled(np.ones(size, np.float32))
    assert live_programs() == before + 3
    monkeypatch.setattr(programs, "_MOST_MAPS", 0)
    assert_allclose(compiled(np.zeros(4, np.float32)), 0)
    assert live_programs() == before + 1
