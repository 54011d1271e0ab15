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
        ("coverage.few_disagreements", "few-disagreements", 8),
        ("coverage.every_weighting", "coverage", 4),
        ("coverage.plans", "planning", 1),
        ("weightings.assumptions", "assumptions", 3),
        ("designs.surveys", "designs", 1),
        ("designs.balance", "balance", 2),
        ("designs.choosing", "choosing", 1),
        ("leaderboard.ranks", "ranks", 1),
        ("leaderboard.many_players", "many-players", 1),
        ("hard_problems.unflagged_errors", "hard-problems", 1),
        ("performance.speed", "speed", 2),
        ("performance.own_models", "own-models", 1),
        ("performance.scale", "scale", 3),
    ],
)
@pytest.mark.usefixtures("each_process_once")
def test_a_tiny_run_writes_its_table(run_experiment, script, table, rows):
    written = (run_experiment(script) / f"{table}.md").read_text(encoding="utf-8")
    assert len(written.splitlines()) == 2 + rows
    assert "nan" not in written
