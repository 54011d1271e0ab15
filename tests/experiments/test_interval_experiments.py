import pytest


@pytest.mark.parametrize(
    ("script", "table", "rows"),
    [
        ("few_disagreements.py", "few-disagreements", 8),
        ("coverage_study.py", "coverage", 4),
        ("planning.py", "planning", 1),
        ("assumptions.py", "assumptions", 3),
        ("benchmarks/speed.py", "speed", 2),
        ("benchmarks/scale.py", "scale", 3),
    ],
)
def test_a_tiny_run_writes_its_table(run_experiment, script, table, rows):
    written = (run_experiment(script) / f"{table}.md").read_text(encoding="utf-8")
    assert len(written.splitlines()) == 2 + rows
    assert "nan" not in written


def test_the_comparison_with_ppi_py(run_experiment):
    pytest.importorskip("ppi_py", reason="comes with the `peers` extra")
    written = (run_experiment("benchmarks/ppi_accuracy.py") / "ppi-accuracy.md").read_text("utf-8")
    # For a mean, the two methods are nearly the same estimator.
    assert 0.8 < float(written.splitlines()[2].split("|")[3].split()[0]) < 1.25
