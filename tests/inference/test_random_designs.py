"""Under designs that are drawn at random, standard errors match the spread over redrawn samples."""

import pytest
from numpy.testing import assert_allclose

from experiments.designs.random_designs import Design, ratios


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[] if seed < 2 else pytest.mark.long) for seed in range(7)]
)
def test_standard_errors_are_within_15_percent_of_the_spread(seed):
    """There is a seed for each weighting. A ratio has a standard error of about 0.05."""
    assert_allclose(ratios(Design.random(seed), draws=300, fits=12)[0], 1, atol=0.15)
