"""A stored fit is plain JSON, comes back whole, and stays readable."""

import json
import pickle
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxstrat as js

LOGISTIC = js.models.logistic()
# Written by earlier releases: see fit_cases.py there. Never write them again.
STORED = Path(__file__).parents[1] / "data/stored"
VERSION_1 = STORED / "fit_version_1.json"
RELEASED = """supervised importance strata_marginal strata_pool_merged clusters calibrated
    predictions grouped failed batch no_covariance plugin version_1"""
MEMBERS = "coef J H I cov se gain support weights influence loss n dof status flags steps ok names"


def reopened(fit):
    return js.Fit.from_dict(json.loads(json.dumps(fit.to_dict(), allow_nan=False)))


def assert_same_fit(copy, fit):
    for member in MEMBERS.split():
        assert_array_equal(getattr(copy, member), getattr(fit, member), err_msg=member)
    assert copy.to_dict() == fit.to_dict()


@pytest.fixture(scope="module")
def fits(survey):
    x, y, level = survey.x, survey.binary, np.arange(300) % 3
    pooled = js.post_stratify(survey.stratum, pool=survey.stratum)
    with pytest.warns(js.JaxstratWarning):
        no_interval = js.fit(js.models.linear(), np.eye(3)[level], survey.real * (level != 1))
    groups = {"groups": survey.group, "pool_groups": survey.group}
    return {
        "supervised": js.fit(LOGISTIC, x, y, penalty=0.1, names=["one", "âge", "b"]),
        "grouped": js.fit(LOGISTIC, x, y, pooled, **groups),
        "no interval": no_interval,
        "separated": js.fit(LOGISTIC, x, survey.x1 > 0, throw=False),
        "bad counts": js.fit(LOGISTIC, x, y, pooled, counts=np.full(300, np.nan), throw=False),
    }


@pytest.mark.parametrize(
    "name", ["supervised", "grouped", "no interval", "separated", "bad counts"]
)
@pytest.mark.parametrize("copied", [reopened, lambda fit: pickle.loads(pickle.dumps(fit))])
def test_a_fit_comes_back_whole(fits, name, copied):
    fit = fits[name]
    copy = copied(fit)
    assert_same_fit(copy, fit)
    assert_array_equal(copy.conf_int(0.9), fit.conf_int(0.9))
    assert copy.summary() == fit.summary()
    assert copy.status is fit.status


def test_a_batch_comes_back_whole(fits):
    singular = js.fit(js.models.linear(), np.ones((300, 3)), np.arange(300), throw=False)
    batch = jax.tree.map(lambda *a: np.stack(a), fits["no interval"], singular)
    copy = reopened(batch)
    assert_same_fit(copy, batch)
    assert_array_equal(copy.params, batch.params)
    assert copy.ok.tolist() == [True, False]


class Line(NamedTuple):
    slopes: np.ndarray
    rest: tuple


def nested(params, x, y):
    line = params["line"]
    return -((y - line.rest[0][7] - line.slopes[0] @ x[1:]) ** 2)


def test_nested_parameters_without_a_covariance(survey):
    params = {"line": Line(np.array([[1.0, 2.0]]), ({7: 3.0}, None, np.zeros(0)))}
    fit = js.fit_at(js.Model(nested), params, survey.x, survey.real, covariance=None)
    copy = reopened(fit)
    assert copy.names == ("line.slopes[0,0]", "line.slopes[0,1]", "line.rest.0.7")
    plain = jax.tree.map(np.ndarray.tolist, copy.params)
    assert plain == {"line": {"slopes": [[1.0, 2.0]], "rest": ({7: 3.0}, None, [])}}
    assert "no covariance" in copy.summary()
    with pytest.raises(js.InputError, match="covariance=None"):
        copy.conf_int()


def assert_holds(found, stored, path):
    """Every stored key is there with its value. A later release may add keys."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert key in found, f"{path}.{key}"
            assert_holds(found[key], value, f"{path}.{key}")
    else:
        assert found == stored, path


@pytest.mark.parametrize("name", RELEASED.split())
def test_a_fit_that_a_release_stored_opens_whole(name):
    stored = json.loads((STORED / f"fit_{name}.json").read_text())
    fit = js.Fit.from_dict(stored)
    found = fit.to_dict()
    # The intervals are worked out anew, and a quantile's last digit may vary with the platform.
    intervals = (np.array(d.pop("conf_int"), float) for d in (found, stored))
    assert_allclose(*intervals, rtol=1e-12)
    assert_holds(found, stored, name)

    lanes = [jax.tree.map(itemgetter(i), fit) for i in np.ndindex(fit.coef.shape[:-1]) if i]
    printed = "".join(f"{lane.summary()}\n\n" for lane in lanes or [fit])
    assert printed == (STORED / f"fit_{name}.txt").read_text(encoding="utf-8") + "\n"


def test_a_stored_fit_can_be_worked_with():
    stored = json.loads(VERSION_1.read_text())
    fit = js.Fit.from_dict(stored)
    assert fit.status is js.Status.OK
    assert fit.flags == js.Flag.SMALL_POOL
    assert fit.names == ("intercept", "slope")
    assert fit.params == dict(zip(fit.names, stored["coef"], strict=True))
    assert fit.strata.labels == ("east", "north", "south", "west")
    assert_allclose(fit.estimate(lambda p: 2 * p["slope"]).se, 2 * stored["se"][1], rtol=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (json.dumps, "not a stored fit.*json.loads"),
        (lambda d: {}, "not a stored fit"),
        (lambda d: d | {"format_version": 99}, "version 99.*Upgrade"),
        (lambda d: {k: v for k, v in d.items() if k != "cov"}, "damaged.*cov"),
        (lambda d: d | {"coef": None}, "damaged"),
        (lambda d: d | {"coef": d["coef"][:1]}, "damaged"),
        (lambda d: d | {"cov": [[1.0]]}, "damaged"),
        (lambda d: d | {"names": ["one"]}, "damaged"),
        (lambda d: d | {"layout": []}, "damaged"),
        (lambda d: d | {"status": 99}, "damaged"),
    ],
)
def test_what_is_not_a_stored_fit_is_refused(change, message):
    with pytest.raises(js.InputError, match=message):
        js.Fit.from_dict(change(json.loads(VERSION_1.read_text())))


def test_a_traced_fit_cannot_be_stored(fits, x64):
    with pytest.raises(js.InputError, match="outside jit"):
        jax.jit(js.Fit.to_dict)(fits["supervised"])
