"""Several CPU devices, and two processes on loopback, against one device."""

import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.long

SCRIPT = Path(__file__).with_name("on_devices.py")


def run(folder, *commands):
    paths = [folder / f"{i}.npz" for i in range(len(commands))]
    processes = [
        subprocess.Popen([sys.executable, SCRIPT, path, *map(str, command)])
        for path, command in zip(paths, commands, strict=True)
    ]
    try:
        assert [process.wait(timeout=500) for process in processes] == [0] * len(commands)
    finally:
        for process in processes:
            process.kill()
    return [dict(np.load(path)) for path in paths]


@pytest.fixture(scope="module")
def on_one(tmp_path_factory):
    (results,) = run(tmp_path_factory.mktemp("one"), [1])
    assert all(np.isfinite(values).all() for values in results.values())
    return results


def assert_same(found, expected):
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-9, err_msg=name)


def test_four_devices(on_one, tmp_path):
    assert_same(*run(tmp_path, [4]), on_one)


def test_two_processes(on_one, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    for found in run(tmp_path, [1, 0, port], [1, 1, port]):
        assert_same(found, on_one)


def test_shard_map_and_explicit_meshes():
    subprocess.run([sys.executable, SCRIPT.with_name("on_meshes.py")], check=True, timeout=500)
