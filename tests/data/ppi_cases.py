"""Writes ppi_cases.json: what PPI++, from the ppi-python package, makes of the samples drawn here.

Run it with the `peers` extra installed. The tests use only `samples` and the stored results.
"""

import json
from importlib.metadata import version
from pathlib import Path

import numpy as np

RESULTS = Path(__file__).with_suffix(".json")
LABELS, ROWS, DRAWS = 300, 2000, 100
TRUTH = {"mean": [0.5], "linear": [0.5, 0, -0.5], "logistic": [0.5, 0, -0.5]}


def samples(name):
    """Features, labels and good predictions. Only the first `LABELS` labels may be used."""
    # Unlike a Generator's, this stream is the same in every release of NumPy.
    rng = np.random.RandomState(0)
    noise = rng.logistic if name == "logistic" else rng.normal
    for _ in range(DRAWS):
        x = np.insert(rng.normal(size=(ROWS, len(TRUTH[name]) - 1)), 0, 1.0, axis=1)
        y = x @ TRUTH[name] + noise(size=ROWS)
        guess = y + 0.3 * noise(size=ROWS)
        yield (x, 1.0 * (y > 0), 1.0 * (guess > 0)) if name == "logistic" else (x, y, guess)


def main():
    import ppi_py

    intervals = {
        "mean": lambda x, y, guess, _, rest, alpha: ppi_py.ppi_mean_ci(y, guess, rest, alpha=alpha),
        "linear": ppi_py.ppi_ols_ci,
        "logistic": ppi_py.ppi_logistic_ci,
    }
    n, lines = LABELS, [f' "ppi-python": "{version("ppi-python")}"']
    for name, interval in intervals.items():
        ends = [
            np.transpose(interval(x[:n], y[:n], guess[:n], x[n:], guess[n:], alpha=0.05))
            for x, y, guess in samples(name)
        ]
        lines.append(f' "{name}": {json.dumps(np.round(ends, 6).tolist())}')
    RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
