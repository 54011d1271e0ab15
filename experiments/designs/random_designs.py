"""Do standard errors match the spread of the estimates, under designs that are drawn at random?

A design says how a sample is drawn from a population, how it is labeled, and how it is weighted.
Each is carried out again and again. The standard errors are those of a formula's fit. The spread
takes many more draws, so it comes from a fit on arrays with no covariance, whose weights are worked
out here, and which must give the formula's estimates.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np

import jaxstrat as js
from experiments._report import Report

RATERS, MOST_RATINGS = 40, 4
WEIGHTINGS = ("none", "strata", "calibrate", "predictions", "learn", "marginal", "means")
# Under these, a total is the size of the population times a mean under the fit's own weights.
TOTALED = ("none", "strata", "calibrate", "marginal")
Table = dict[str, np.ndarray]


class Design(NamedTuple):
    units: str  # what is drawn: rows, clusters, or items that get several ratings
    strata: int
    population: str  # "endless", "finite", or "in hand" if the table is all of it
    labeled: str
    weighting: str
    crossed: bool  # whether raters, drawn anew each time, lean their own ways
    seed: int

    @classmethod
    def random(cls, seed: int) -> "Design":
        """The seeds take the weightings in turn."""
        rng, weighting = np.random.default_rng(seed), WEIGHTINGS[seed % len(WEIGHTINGS)]
        units = str(rng.choice(["rows", "clusters", "clusters", "items"]))
        labeled = ["at random", "by verdict"]
        labeled += ["whole clusters", "2 a cluster"] * (units == "clusters")
        population = str(rng.choice(["endless", "finite", "in hand"]))
        strata, crossed = int(rng.choice([1, 4])), bool(rng.random() < 0.25)
        return cls(units, strata, population, str(rng.choice(labeled)), weighting, crossed, seed)


class Trial:
    """A design with its population, which has the outcome's noise for every possible rating."""

    def __init__(self, design: Design) -> None:
        self.design, self.rng = design, np.random.default_rng([design.seed, 1])
        rng, clustered = self.rng, design.units == "clusters"
        self.size = rng.integers(3, 13, 200) if clustered else np.ones(800, int)
        self.stratum = np.arange(len(self.size)) % design.strata
        self.unit = np.arange(len(self.size)).repeat(self.size)
        shift, slope, lean = rng.normal(size=(3, len(self.size)))[:, self.unit]
        self.x, seen, unseen = rng.normal(size=(3, len(self.unit)))
        self.judge = self.x + seen + 0.7 * shift + 0.5 * self.stratum[self.unit]
        y = self.judge + 0.4 * slope * self.x + 0.5 * lean + 0.6 * unseen
        self.y = 3 + y[:, None] + 0.4 * rng.normal(size=(len(y), MOST_RATINGS))
        self.verdict = 1 * (self.judge > np.quantile(self.judge, 0.7))
        several = rng.integers(2, MOST_RATINGS + 1, len(y))
        self.ratings = several if design.units == "items" else np.ones(len(y), int)
        whole = design.population == "in hand"
        self.fractions = np.ones(design.strata) if whole else rng.uniform(0.3, 0.8, design.strata)

    def table(self) -> Table:
        rng, endless = self.rng, self.design.population == "endless"
        sizes = np.bincount(self.stratum)
        drawn = (self.fractions * sizes).round().astype(int)
        of_strata = (np.flatnonzero(self.stratum == h) for h in range(len(sizes)))
        units = np.hstack(
            [rng.choice(u, m, endless) for u, m in zip(of_strata, drawn, strict=True)]
        )
        group = np.arange(len(units)).repeat(self.size[units])
        rows = (self.size.cumsum() - self.size)[units][group] + _places(group)
        chance, labeled = self._label(rows, group)

        # An item that was labeled is joined to its ratings.
        copies = np.arange(len(rows)).repeat(np.where(labeled, self.ratings[rows], 1))
        rows, labeled, h = rows[copies], labeled[copies], self.stratum[units][group][copies]
        rater, leans = rng.integers(RATERS, size=len(rows)), rng.normal(size=(2, RATERS))
        lean = 0.4 * (leans[0, rater] + leans[1, rater] * self.x[rows])
        y = self.y[rows, _places(copies)] + self.design.crossed * lean
        known = {name: getattr(self, name)[rows] for name in ("x", "judge", "verdict")}
        sampled = {"stratum": h, "size": sizes[h], "weight": (sizes / drawn)[h]}
        sampled |= {"unit": group[copies], "chance": chance[copies]}
        dear = {"y": np.where(labeled, y, np.nan), "rater": np.where(labeled, rater, np.nan)}
        return known | sampled | dear

    def _label(self, rows: np.ndarray, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        luck, chance = self.rng.random(len(rows)), np.full(len(rows), 0.4)
        if self.design.labeled == "by verdict":
            chance = np.where(self.verdict[rows], 0.9, 0.2)
        elif self.design.labeled == "whole clusters":
            luck = luck[group]
        elif self.design.labeled == "2 a cluster":
            rank = np.argsort(np.lexsort((luck, group)))
            return 2 / np.bincount(group)[group], _places(group)[rank] < 2
        return chance, luck < chance

    def options(self) -> dict[str, Any]:
        units, strata, population, labeled, weighting, crossed, _ = self.design
        options: dict[str, Any] = {
            "none": {},
            "strata": {"strata": "verdict"},
            "calibrate": {"calibrate": ["judge", "x"]},
            "predictions": {"predictions": "judge"},
            "learn": {"learn": "judge"},
            "marginal": {
                "strata": "verdict",
                "marginal": dict(enumerate(np.bincount(self.verdict))),
            },
            "means": {"calibrate": "judge", "means": {"judge": self.judge.mean()}},
        }[weighting]
        if crossed or units != "rows":
            options["groups"] = ["unit", "rater"] if crossed else "unit"
        if strata > 1:
            options["design_strata"] = "stratum"
        options |= (
            {"pool_weights": "weight"} if population == "endless" else {"population_size": "size"}
        )
        told_by_strata = labeled == "by verdict" and weighting == "strata"
        if labeled in ("by verdict", "2 a cluster") and not told_by_strata:
            options["chances"] = "chance"
        return options

    def estimates(self, table: Table) -> np.ndarray:
        """The intercept, the slope and the total."""
        options, own = self.options(), ~np.isnan(table["y"])
        x, y = np.column_stack([np.ones(len(own)), table["x"]]), table["y"][own]
        judge, verdict, unit = table["judge"], table["verdict"], table["unit"]
        pool = table["weight"] / (np.bincount(unit)[unit] if self.design.units == "items" else 1)
        base, size = (pool / table["chance"] if "chances" in options else pool)[own], pool.sum()
        has_pool = self.design.weighting not in ("none", "marginal", "means")
        if "population_size" in options and "chances" not in options and not has_pool:
            # Each stratum's rate of labeling is then read off the table.
            h, whole = table["stratum"], not np.isin(unit[~own], unit[own]).any()
            rows = 1 / np.bincount(unit)[unit] if whole else pool
            base = base * (np.bincount(h, rows) / np.bincount(h, rows * own))[h[own]]
            size = base.sum()
        given = {"base_weights": base} | ({"pool_weights": pool} if has_pool else {})
        weighting = {
            "none": lambda: js.importance_weights(base),
            "strata": lambda: js.post_stratify(verdict[own], pool=verdict, **given),
            "calibrate": lambda: js.calibrate(
                np.c_[judge, x[:, 1]][own], pool=np.c_[judge, x[:, 1]], **given
            ),
            "predictions": lambda: js.prediction_powered(
                judge[own], pool_x=x, pool_y_pred=judge, **given
            ),
            "learn": lambda: js.learned(judge[own], pool=judge, pool_x=x, **given),
            "marginal": lambda: js.post_stratify(
                verdict[own], marginal=options["marginal"], **given
            ),
            "means": lambda: js.calibrate(judge[own], means=self.judge.mean(), **given),
        }[self.design.weighting]()
        groups = {}
        # They make the folds, and tell a shift from chance.
        if self.design.weighting in ("learn", "predictions") and "groups" in options:
            unit = unit * self.design.strata + table["stratum"]
            groups = {"groups": unit[own], "pool_groups": unit}
        fit = js.fit(js.models.linear(), x[own], y, weighting, covariance=None, **groups)
        size = len(self.x) if self.design.weighting == "marginal" else size
        return np.append(fit.coef, size * fit.weights @ y)


def _places(codes: np.ndarray) -> np.ndarray:
    """0, 1, 2, … within each run of sorted codes."""
    return np.arange(len(codes)) - np.searchsorted(codes, codes)


def ratios(design: Design, draws: int, fits: int) -> tuple[np.ndarray, int]:
    """The standard error over the spread, for the intercept, the slope and any total.

    With it comes the number of the `fits` that have a flag.
    """
    trial, estimates, se, flagged = Trial(design), [], [], 0
    for draw in range(draws):
        table = trial.table()
        with warnings.catch_warnings(action="ignore", category=js.JaxstratWarning):
            estimates.append(trial.estimates(table)[: 2 + (design.weighting in TOTALED)])
            if draw >= fits:
                continue
            fit = js.fit_formula("y ~ x", table, "linear", **trial.options())
            found = np.array([fit.coef, fit.se])
            if design.weighting in TOTALED:
                found = np.hstack([found, fit.totals()[["estimate", "std_error"]].to_numpy().T])
        np.testing.assert_allclose(found[0], estimates[-1], rtol=1e-6)
        se.append(found[1])
        flagged += bool(fit.flags)
    return np.sqrt(np.square(se).mean(0)) / np.std(estimates, 0, ddof=1), flagged


def main() -> None:
    report, lines = Report(__doc__), []
    for seed in report.progress(range(report.size(21, 2)), "designs"):
        design = Design.random(seed)
        found, flagged = ratios(design, *report.size((400, 20), (3, 1)))
        lines.append(
            [
                design.units + ", by crossed raters" * design.crossed,
                *design[1:5],
                *[*(f"{ratio:.2f}" for ratio in found), ""][:3],
                flagged,
            ]
        )
    header = ["units", "strata", "population", "labeled", "weighting"]
    report.table("random-designs", [*header, "intercept", "slope", "total", "flagged"], lines)


if __name__ == "__main__":
    main()
