"""A NumPy array that both the user's 32-bit code and a 64-bit fit read."""

import gc
import weakref

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxstrat as js

# 32 bits round this to 1,700,000,128.
TIME = 1_700_000_123
Y = TIME + np.array([1.0, 2.0, 6.0])


def model_around(c):
    return js.Model(lambda theta, _, y: -((y - c - theta) ** 2).sum() / 2, np.zeros(1))


def population():
    return js.Population(None, [1], Y, [[1, 1, 1]])


def plain_fit():
    return js.fit(js.models.mean(), None, np.tile(Y - TIME, 4))


# Each gives 3, the mean of Y less TIME, only if it reads the array c = [TIME] exactly.
ENTRY_POINTS = {
    "fit": lambda c: js.fit(model_around(c), None, Y, covariance=None).coef,
    "scores": lambda c: -js.scores(model_around(c), np.zeros(1), None, Y).mean(),
    "risk": lambda c: 2 * population().risk(model_around(c), [3.0]) - 5 / 3,
    "replicate": lambda c: js.replicate(lambda y: y - c, Y).mean(),
    "estimate": lambda c: plain_fit().estimate(lambda theta: theta + TIME - c).value,
    "an argument": lambda c: -js.scores(js.models.mean(), c, None, Y).mean(),
}


@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize("own_code_first", [True, False])
def test_each_side_reads_a_constant_in_its_own_precision(entry, own_code_first):
    c = np.array([TIME], float)
    own = jax.jit(lambda a: a + c)
    if own_code_first:
        own(np.zeros(1))
    assert_allclose(ENTRY_POINTS[entry](c), 3)
    found = own(np.zeros(1))
    assert found.dtype == np.float32 and found[0] == np.float32(TIME)


def test_whole_numbers_keep_their_range():
    c = np.array([2**40])
    own = jax.jit(lambda a: a + c)
    own(0)
    assert js.replicate(lambda a: a + c, np.arange(2)).ravel().tolist() == [2**40, 2**40 + 1]


def test_jax_treats_constants_as_before():
    c = np.ones(3)
    assert len(jax.make_jaxpr(lambda a, c=c: a * c + c)(c).consts) == 1
    with pytest.raises(TypeError):
        jax.lax.reshape(np.array(["text"]), (1, 1))
    alive = weakref.ref(c)
    del c
    gc.collect()
    assert alive() is None
