import json

import numpy as np
import pytest

pytestmark = pytest.mark.long


def rows(folder, name):
    header, _, *lines = (
        line.strip("| ").split(" | ") for line in (folder / f"{name}.md").read_text().splitlines()
    )
    return [dict(zip(header, line, strict=False)) for line in lines]


def number(cell):
    return float(cell.split()[0].rstrip("%"))


def test_clusters_lower_the_excess_risk(run_experiment):
    (row,) = rows(run_experiment("weightings.clusters"), "clusters")
    assert number(row["excess risk ratio"]) < 1
    assert number(row["coverage"]) > 85


def test_model_coverage(run_experiment):
    (row,) = rows(run_experiment("coverage.every_model"), "model-coverage")
    # Three standard errors below 95%, for 40 replicates.
    assert min(number(row["labels alone"]), number(row["stratified"])) > 84
    assert number(row["failed"]) == 0


def test_large_models_reach_the_minimum(run_experiment):
    pytest.importorskip("resource")
    (row,) = rows(run_experiment("large_models.speed"), "large-models")
    assert float(row["error: ours, theirs"].split(",")[0]) < 1e-6


def test_text_learns_a_synthetic_corpus(run_experiment, tmp_path):
    rng = np.random.default_rng(0)
    for folder, words in [("easy-ham-1", range(40)), ("spam-1", range(20, 60))]:
        (tmp_path / folder).mkdir()
        for i in range(150):
            headers = "Subject: hello\n" + "List-Id: <news>\n" * (i % 2)
            body = " ".join(f"word{word}" for word in rng.choice(words, 15))
            (tmp_path / folder / f"{i:05}.txt").write_text(f"{headers}\n{body}\n")
    out = run_experiment("weightings.text", tmp_path)
    for name in ("text-random", "text-biased"):
        log_loss, error = rows(out, name)
        assert number(log_loss["no weights"]) < np.log(2) / 2 and number(error["no weights"]) < 10
    assert "true ratio" in error
    (share,) = rows(run_experiment("learned.text", tmp_path), "text-learned")
    assert share["labels"] == "60" and number(share["words"]) < 1


def test_the_learned_weighting_lowers_the_excess_risk(run_experiment):
    (row,) = rows(run_experiment("learned.bound"), "learned")
    assert number(row["bound"]) == 0.35
    assert number(row["learned"]) < 0.8
    assert number(row["coverage"]) > 85


def test_the_learned_weighting_sees_a_shift_and_gains_from_tags(run_experiment):
    (row,) = rows(run_experiment("learned.shift"), "learned-shift")
    assert number(row["seen"]) == number(row["flagged"]) == 100
    (row,) = rows(run_experiment("learned.tags"), "learned-tags")
    assert 0.4 < number(row["bound"]) < 0.9


def test_leaderboard_gains_from_a_good_but_biased_judge(run_experiment, tmp_path):
    rng = np.random.default_rng(0)
    pairs, luck = rng.random((3000, 4)).argsort(1)[:, :2], rng.logistic(size=3000)
    for name, scale in [("human.json", 0.3), ("gpt-4-0125-preview.json", 0.5)]:
        outcomes = np.digitize(scale * pairs @ [1, -1] + luck, [-0.5, 0.5])
        winners = np.array(["model_b", "tie", "model_a"])[outcomes]
        battles = [
            json.dumps({"num": i, "model_a": f"m{a}", "model_b": f"m{b}", "winner": winners[i]})
            for i, (a, b) in enumerate(pairs)
        ]
        (tmp_path / name).write_text("\n".join(battles))
    out = run_experiment("leaderboard.battles", tmp_path)
    table = {row["method"]: row for row in rows(out, "leaderboard")}
    assert number(table["prediction-powered"]["squared error ratio"]) < 0.6
    assert number(table["verdicts alone"]["coverage"]) < 50
    assert (out / "leaderboard.png").stat().st_size > 10_000
