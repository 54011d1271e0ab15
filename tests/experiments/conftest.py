import runpy
import sys

import pytest


@pytest.fixture
def run_experiment(tmp_path, monkeypatch):
    """Run a script of experiments/ at its tiny size, and give the folder that it wrote to."""

    def run(script, *arguments):
        out = tmp_path / "out"
        monkeypatch.setenv("MPLBACKEND", "Agg")
        monkeypatch.setattr(
            sys, "argv", [script, *map(str, arguments), "--tiny", "--out", str(out)]
        )
        runpy.run_module(f"experiments.{script}", run_name="__main__")
        return out

    return run
