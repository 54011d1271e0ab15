"""When a number counts as zero. Each tolerance is relative, so that none depends on units.

A limit that only one algorithm needs is named at the top of that algorithm's file.
"""

# A pivot of a matrix with a unit diagonal. Below this, its inverse keeps under three digits.
SINGULAR = 1e-13
# The variance inflation factor at which columns count as collinear, when the inverse is refined
# from the rows. Beyond it, a covariance's entries no longer give a prediction's variance to a
# digit, and columns may be collinear but for rounding to 32 bits.
MOST_INFLATION = 2e14
# A pivot again, for a column that may be dropped: one that adds less would bring in only rounding.
REDUNDANT = 1e-10
# A negative eigenvalue of such a matrix that rounding, amplified by inversion, can't explain.
INDEFINITE = 1e-7
# A difference between two mirrored entries of such a matrix that rounding can't explain.
ASYMMETRY = 1e-6
# What rounding can leave of a sum over many rows that should cancel.
SUM = 1e-12
# The same for shares of the target, which have been through several sums and divisions.
SHARE = 1e-9
# A leverage this near to 1 is 1: the rows that are left have no curvature in that direction.
FULL_LEVERAGE = 1e-6
