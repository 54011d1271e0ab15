from types import SimpleNamespace

import pytest

import jaxstrat as js


@pytest.fixture
def save(tmp_path):
    def save(content, name="data.txt"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def unfitted(monkeypatch):
    """`fit_formula` without the cost of compiling. Its `fit` is what the array call would get."""

    def record(row_name, model, x, y, weighting, **options):
        options |= options.pop("design")._asdict()
        return SimpleNamespace(x=x, y=y, weighting=weighting, notes=list, **options)

    monkeypatch.setattr("jaxstrat.frames._sampling.sampling.fit_for", record)
    return lambda formula, data, model="linear", **kw: js.fit_formula(formula, data, model, **kw)
