import os
import signal
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxstrat as js
from jaxstrat.simulation._studies import checkpoint

KEY = jax.random.key(0)
drawn = []
LIMIT, SETTINGS = 9, SimpleNamespace(cut=[0.5])


def draw(key, scale):
    drawn.append(scale)
    return float(os.getenv("SPREAD", "1")) * scale * jax.random.normal(key, (5,))


def estimate(y):
    return {"estimate": y.mean(), "se": y.std().clip(0, LIMIT)}


def run(folder, **changes):
    given = {
        "draw": draw,
        "estimators": {"a": estimate, "b": lambda y: y[0]},
        "measures": {"z": lambda _, y: y.max(), "least": lambda _, y: y.min() < SETTINGS.cut[0]},
        "truth": 0.0,
        "grid": {"scale": [1.0, 2.0]},
        "replicates": 20,
        "key": KEY,
        "jit": False,
    }
    drawn.clear()
    return js.study(**given | changes, checkpoint=folder)


def assert_same(found, expected):
    assert found.tidy().equals(expected.tidy())
    assert_array_equal(found["a"][-1].intervals, expected["a"][-1].intervals)


@pytest.mark.parametrize("jit", [False, True])
def test_it_grows_by_replicates_and_settings(tmp_path, jit):
    run(tmp_path, jit=jit)
    more = {"grid": {"scale": [3.0, 2, 1.0]}, "replicates": 30, "jit": jit}
    found = run(tmp_path, **more)
    # Each setting's first replicate is also made as a check.
    assert jit or len(drawn) == 30 + 2 * 10 + 3
    assert_same(found, run(None, **more))
    assert_same(run(tmp_path, **more | {"replicates": 7}), run(None, **more | {"replicates": 7}))


def test_damaged_and_unfinished_files_are_run_again(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", lambda _: True)
    expected = run(tmp_path)
    first, second, third, fourth, *_ = sorted(tmp_path.iterdir())
    first.write_bytes(first.read_bytes()[:-200])
    second.write_bytes(second.read_bytes().replace(b"\x00\x00\x00\x00\x00\x00", b"\x01" * 6))
    third.rename(third.with_suffix(".unfinished"))

    class Code:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    np.savez(fourth, about=np.array(Code()))
    assert_same(run(tmp_path), expected)
    assert not (tmp_path / "ran").exists()
    run(tmp_path)
    assert len(drawn) == 2


def rarely_other(y):
    return {"estimate": y.mean().clip(-9, 9), "se": y.std()}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"key": jax.random.key(1)}, "another key"),
        ({"level": 0.9}, "another level"),
        ({"truth": 0.1}, "truth"),
        ({"grid": {"scale": [1.0, 2.5]}}, "lacks, scale = 2"),
        ({"estimators": {"a": estimate}}, "estimators"),
        ({"estimators": {"a": rarely_other, "b": lambda y: y[0]}}, "another function"),
        ({"measures": None}, "measures"),
    ],
)
def test_a_changed_study_is_refused_and_nothing_is_lost(tmp_path, changes, message):
    run(tmp_path, replicates=2)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(js.InputError, match=message):
        run(tmp_path, **changes)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_a_change_that_the_code_does_not_show_is_refused(tmp_path, monkeypatch):
    run(tmp_path, replicates=2)
    monkeypatch.setenv("SPREAD", "1.001")
    with pytest.raises(js.InputError, match="other results for replicate 0"):
        run(tmp_path)


@pytest.mark.parametrize(
    ("name", "value"), [("LIMIT", 8), ("SETTINGS", SimpleNamespace(cut=[0.4]))]
)
def test_a_variable_that_few_replicates_feel_is_named(tmp_path, monkeypatch, name, value):
    run(tmp_path, replicates=2)
    monkeypatch.setitem(globals(), "mean", 3.0)  # only an attribute has this name
    run(tmp_path, replicates=2)
    monkeypatch.setitem(globals(), name, value)
    with pytest.raises(js.InputError, match=f"another value of `{name}`"):
        run(tmp_path)


def test_settings_that_are_objects_are_known_again(tmp_path):
    for _ in range(2):
        kinds = [
            js.models.linear(),
            js.models.probit(),
            partial(max, 1),
            partial(max, 2),
            {"a", "b"},
        ]
        run(tmp_path, draw=lambda key, kind: draw(key, 1.0), grid={"kind": kinds}, replicates=3)
    assert len(drawn) == len(kinds)


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "taken").write_text("mine")
    with pytest.raises(js.InputError, match="a folder to write in"):
        run(tmp_path / "taken")


KILLED = """
import os, signal, sys, time
import jax
import jaxstrat as js

def pause(y):
    time.sleep(0.02 * (sys.argv[2] == "die"))
    if sys.argv[2] == "die" and any(name.endswith("npz") for name in os.listdir(sys.argv[1])):
        os.kill(os.getpid(), signal.SIGKILL)
    return y

def draw(key, n):
    y = jax.random.normal(key, (n,))
    return jax.pure_callback(pause, y, y, vmap_method="expand_dims")

study = js.study(draw, {"a": lambda y: y.mean()}, truth=0.0, replicates=2000, grid={"n": [10**4]},
                 key=jax.random.key(0), checkpoint=sys.argv[1] or None)
print(study["a"][0].estimates.tobytes().hex())
"""


@pytest.mark.long
def test_a_process_that_is_killed_resumes_to_the_same_numbers(tmp_path):
    def process(*arguments):
        return subprocess.run([sys.executable, "-c", KILLED, *arguments], capture_output=True)

    assert process(tmp_path, "die").returncode == -signal.SIGKILL
    (kept,) = tmp_path.glob("*.npz")
    assert 0 < len(np.load(kept)["0.estimate"]) < 2000
    assert process(tmp_path, "live").stdout == process("", "live").stdout != b""
    assert len(list(tmp_path.glob("replicates-0-*"))) == 1
