import subprocess

import pytest

pytestmark = pytest.mark.long


@pytest.fixture
def each_process_once(monkeypatch):
    """The scale benchmark starts the same process again to time it, which shows a test nothing."""
    outputs, check_output = {}, subprocess.check_output

    def remembered(command, **options):
        if repr(command) not in outputs:
            outputs[repr(command)] = check_output(command, **options)
        return outputs[repr(command)]

    monkeypatch.setattr(subprocess, "check_output", remembered)


@pytest.mark.parametrize(
    ("script", "table", "rows"),
    [
        ("few_disagreements.py", "few-disagreements", 8),
        ("coverage_study.py", "coverage", 4),
        ("planning.py", "planning", 1),
        ("assumptions.py", "assumptions", 3),
        ("designs.py", "designs", 1),
        ("balance.py", "balance", 2),
        ("choosing.py", "choosing", 1),
        ("ranks.py", "ranks", 1),
        ("benchmarks/many_players.py", "many-players", 1),
        ("hard_problems.py", "hard-problems", 1),
        ("benchmarks/speed.py", "speed", 2),
        ("benchmarks/own_models.py", "own-models", 1),
        ("benchmarks/scale.py", "scale", 3),
    ],
)
@pytest.mark.usefixtures("each_process_once")
def test_a_tiny_run_writes_its_table(run_experiment, script, table, rows):
    written = (run_experiment(script) / f"{table}.md").read_text(encoding="utf-8")
    assert len(written.splitlines()) == 2 + rows
    assert "nan" not in written
