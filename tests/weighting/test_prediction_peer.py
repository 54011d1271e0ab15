"""Against the stored 95% intervals of ppi_py's PPI++, on the same 100 samples."""

import json

import numpy as np
import pytest
from data.ppi_cases import LABELS, RESULTS, TRUTH, samples
from scipy.stats import sem

import jaxstrat as js


def interval(name, x, y, guess):
    """The labeled rows are part of the pool, which is how PPI++ counts them too."""
    pool_x, x = (None, None) if name == "mean" else (x, x[:LABELS])
    weighting = js.prediction_powered(guess[:LABELS], pool_x=pool_x, pool_y_pred=guess)
    fit = js.fit(getattr(js.models, name)(), x, y[:LABELS], weighting, covariance="plugin")
    return fit.conf_int()


@pytest.mark.parametrize("name", TRUTH)
@pytest.mark.long
def test_it_is_as_accurate_as_ppi_py(name):
    ours = np.array([interval(name, *sample) for sample in samples(name)])
    theirs = np.array(json.loads(RESULTS.read_text())[name])
    errors = [((ends.mean(axis=2) - TRUTH[name]) ** 2).sum(axis=1) for ends in (ours, theirs)]
    excess = errors[0] - errors[1]
    assert excess.mean() < 3 * sem(excess)
    # With a good predictor and a right model, the two are nearly the same estimator.
    assert 0.8 < errors[0].mean() / errors[1].mean() < 1.25
    np.testing.assert_allclose(np.diff(ours).mean(axis=0), np.diff(theirs).mean(axis=0), rtol=0.05)
