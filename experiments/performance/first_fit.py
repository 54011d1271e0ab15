"""How long does a first fit take, beside the first release? That is read from git's history."""

import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import large_file
import numpy as np

from experiments._report import Report
from experiments.performance.scale import python

ROOT, RELEASE = Path(__file__).resolve().parents[2], "b1f456a"

SMALL_FIT = """
import time, jax, numpy as np, jaxstrat as js
rng = np.random.default_rng(0)
x, strata = rng.normal(size=(500, 5)), rng.integers(0, 10, 500)
y = rng.logistic(size=500) < x[:, 0]

def log_prob(params, x, y):
    z = params["b"] + params["w"] @ x
    return y * z - jax.nn.softplus(z)

model = {model}
jax.numpy.zeros(1)
start = time.perf_counter()
js.fit(model, x, y, js.post_stratify(strata, marginal=np.ones(10)))
print(time.perf_counter() - start)
"""
MODELS = {
    "built in": "js.models.logistic()",
    "dict parameters": 'js.Model(log_prob, {"b": 0.0, "w": np.zeros(5)})',
}


def small_fit(model: str, package: str) -> float:
    return python(SMALL_FIT.format(model=model), PYTHONPATH=package, PYTHONSAFEPATH="1")[0]


def command(path: Path, flags: list[str], package: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        return large_file.time_command(path, flags, cache, PYTHONPATH=package, PYTHONSAFEPATH="1")


def main() -> None:
    report, lines = Report(__doc__), []

    def compare(work: str, seconds: Callable[[str], float]) -> None:
        turns = [(seconds(str(ROOT)), seconds(release)) for _ in range(report.size(3, 1))]
        now, then = np.median(turns, axis=0)
        lines.append([work, f"{now:.1f} s", f"{then:.1f} s", f"{now / then:.2f}"])

    with tempfile.TemporaryDirectory() as release:
        commit = report.size(RELEASE, "HEAD")
        files = subprocess.check_output(["git", "archive", commit, "jaxstrat"], cwd=ROOT)
        subprocess.run(["tar", "x"], input=files, cwd=release, check=True)
        for name in report.progress([*MODELS][: report.size(None, 1)], "models"):
            compare(f"tracing and compiling 500 × 5, {name}", partial(small_fit, MODELS[name]))
        for name, (share, layout, flags) in report.size(large_file.CASES, {}).items():
            if not layout:
                large_file.table(10**6, share).to_csv(path := Path(release) / "t.csv", index=False)
                compare(f"the command on a million rows, {name}", partial(command, path, flags))
    report.table("first-fit", ["first run", "jaxstrat", f"release {RELEASE}", "ratio"], lines)


if __name__ == "__main__":
    main()
