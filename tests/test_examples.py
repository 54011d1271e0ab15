import itertools
import runpy
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxstrat as js

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(name):
    """Run an example as a script. Then fit its model to other rows."""
    example = SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))
    example.main()
    example.x, example.y = example.draw(np.random.default_rng(1), 500)
    # A pool of just these rows gives equal weights.
    strata = example.strata(example.x)
    weighting, penalty = js.post_stratify(strata, pool=strata), getattr(example, "PENALTY", 0)
    example.fit = js.fit(example.model, example.x, example.y, weighting, penalty=penalty)
    return example


def test_the_talk_in_plain_jax_equals_fit(x64):
    talk = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "talk.py")))
    talk.main()
    x, y, cell, q = talk.draw(2000)
    plain = talk.fit(x, y, cell, q)
    model = js.Model(lambda theta, x, y: -talk.loss(theta, x, y), np.zeros(2))
    weighting = js.post_stratify(cell, marginal=q, min_count=0)
    fit = js.fit(model, x, y, weighting, covariance="plugin")
    np.testing.assert_allclose(fit.coef, plain["theta"], rtol=1e-7)
    for name in ("J", "H", "I", "cov"):
        np.testing.assert_allclose(getattr(fit, name), plain[name], rtol=1e-7, err_msg=name)


def test_modelled_variance_maximizes_the_normal_likelihood():
    e = run("modelled_variance")
    oracle = optimize.minimize(
        lambda t: -stats.norm.logpdf(e.y, e.x @ t[2:], np.exp(e.x @ t[:2])).mean(), np.zeros(4)
    )
    np.testing.assert_allclose(e.fit.coef, oracle.x, atol=1e-4)


def test_huber_agrees_with_scipy():
    e = run("huber")
    oracle = optimize.least_squares(
        lambda t: e.y - e.x @ t, np.zeros(2), loss="huber", f_scale=1.345, ftol=1e-14
    )
    np.testing.assert_allclose(e.fit.coef, oracle.x, atol=1e-6)


@pytest.mark.long
def test_the_crf_equals_brute_force_enumeration_whatever_the_padding_holds(x64):
    e = run("crf")
    emission = np.vstack([np.zeros(2), e.fit.params["emission"]])
    transition = np.pad(e.fit.params["transition"], ((1, 0), (1, 0)))
    rng, log_prob = np.random.default_rng(2), jax.jit(e.log_prob)
    features, tags = rng.normal(size=(6, 2)), rng.integers(3, size=6)

    def score(path):
        alone = sum(emission[tag] @ features[t] for t, tag in enumerate(path))
        return alone + sum(transition[pair] for pair in itertools.pairwise(path))

    for length in range(1, 7):
        every = [score(path) for path in itertools.product(range(3), repeat=length)]
        found = log_prob(e.fit.params, {"features": features, "length": length}, tags)
        assert found == pytest.approx(score(tags[:length]) - special.logsumexp(every), abs=1e-12)


@pytest.mark.long
def test_the_network_follows_the_curve_and_its_intervals_ignore_a_swap_of_units():
    e = run("neural_network")
    curve = e.fit.estimate(e.predictions)
    assert np.abs(curve.value - np.sin(2.5 * e.POINTS[:, 0] + 0.5)).max() < 0.3
    swapped = {name: np.flip(value) for name, value in e.fit.params.items()}
    strata = e.strata(e.x)
    weighting = js.post_stratify(strata, pool=strata)
    other = js.fit(e.model, e.x, e.y, weighting, penalty=e.PENALTY, init=swapped)
    assert not np.allclose(other.coef, e.fit.coef)
    np.testing.assert_allclose(other.estimate(e.predictions).conf_int(), curve.conf_int(), 1e-6)
