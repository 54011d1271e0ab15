"""Write delicatessen_cases.json: that library's own estimating equations on the examples' data."""

import json
import runpy
from pathlib import Path

import numpy as np
from delicatessen import MEstimator
from delicatessen.estimating_equations import ee_2sls, ee_regression

HERE = Path(__file__).parent


def sample(name):
    draw = runpy.run_path(str(HERE.parent.parent / "examples" / f"{name}.py"))["draw"]
    return draw(np.random.default_rng(1), 300)[:2]


def solve(psi, size, wanted):
    estimator = MEstimator(psi, init=[0.1] * size)
    estimator.estimate(deriv_method="exact", tolerance=1e-13)
    return {
        "coef": estimator.theta[wanted].tolist(),
        "cov": estimator.variance[np.ix_(wanted, wanted)].tolist(),
    }


def two_stages(x, y):
    treatment, (one, instrument) = x["regressors"][:, 1], x["instruments"].T
    return lambda theta: ee_2sls(theta, y=y, A=treatment, Z=instrument[:, None], W=one[:, None])


def weighted_means(x, y):
    def psi(theta):
        a, covariates = x["treated"], x["covariates"]
        chance = 1 / (1 + np.exp(-covariates @ theta[:2]))
        return np.vstack(
            [
                ee_regression(theta[:2], covariates, a, "logistic"),
                np.ones(len(y)) * (theta[3] - theta[4] - theta[2]),
                a / chance * (y - theta[3]),
                (1 - a) / (1 - chance) * (y - theta[4]),
            ]
        )

    return psi


if __name__ == "__main__":
    cases = {
        "instrumental_variables": solve(two_stages(*sample("instrumental_variables")), 4, [1, 0]),
        "treatment_effect": solve(weighted_means(*sample("treatment_effect")), 5, [0, 1, 2, 3, 4]),
    }
    (HERE / "delicatessen_cases.json").write_text(json.dumps(cases) + "\n")
