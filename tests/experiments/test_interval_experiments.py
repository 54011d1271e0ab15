import pytest

pytestmark = pytest.mark.long


@pytest.mark.parametrize(
    ("script", "table", "rows"),
    [
        ("coverage.few_disagreements", "few-disagreements", 8),
        ("coverage.every_weighting", "coverage", 4),
        ("coverage.strained", "strained", 1),
        ("coverage.plans", "planning", 1),
        ("weightings.assumptions", "assumptions", 3),
        ("designs.surveys", "designs", 1),
        ("designs.random_designs", "random-designs", 2),
        ("designs.balance", "balance", 1),
        ("designs.choosing", "choosing", 1),
        ("designs.wrong_guesses", "wrong-guesses", 1),
        ("any_model.separation", "separation", 1),
        ("judging.models", "risks", 1),
        ("large_models.coverage", "large-coverage", 1),
        ("leaderboard.ranks", "ranks", 1),
        ("leaderboard.many_players", "many-players", 1),
        ("hard_problems.unflagged_errors", "hard-problems", 1),
        ("performance.speed", "speed", 1),
        ("performance.first_fit", "first-fit", 2),
        ("performance.own_models", "own-models", 1),
        ("performance.scale", "scale", 1),
    ],
)
def test_a_tiny_run_writes_its_table(run_experiment, script, table, rows):
    written = (run_experiment(script) / f"{table}.md").read_text(encoding="utf-8")
    assert len(written.splitlines()) == 2 + rows
    assert "nan" not in written
