"""The third step of a fit: from the talk's J, I and H, in `_sandwich.py`, to intervals and tests.

The names here are for writing another covariance, as docs/extending.md shows.
"""

from jaxstrat.inference._covariance.protocol import Covariance, Groups, Uncertainty
from jaxstrat.inference._covariance.sandwich import Sandwich

__all__ = ["Covariance", "Groups", "Sandwich", "Uncertainty"]
