"""A scikit-learn estimator is used as its documentation says."""

import numpy as np
import pytest
import sklearn
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import StackingRegressor, VotingRegressor
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import ExtraTreeRegressor

import jaxstrat as js

rng = np.random.default_rng(0)
X, n = np.c_[np.ones(300), rng.normal(size=300)], 90
Y, BASE = rng.integers(0, 3, n), 1.0 + np.arange(n) % 3
CALLS = []


class Spy:
    def fit(self, X, y, sample_weight=None):
        CALLS.append((X, y, sample_weight))
        return super().fit(X, y, sample_weight)


class Regressor(Spy, DummyRegressor):
    pass


class Classifier(Spy, DummyClassifier):
    pass


def fit(learner, model=None, y=Y + 0.0, **options):
    CALLS.clear()
    weighting = js.learned(pool_x=X, learner=learner, **options)
    return js.fit(model or js.models.linear(), X[:n], y, weighting, covariance=None)


def rows_of(table):
    return (table[:, -1:] == X[:n, -1]).argmax(1)


@pytest.mark.parametrize(("model", "y"), [(js.models.softmax(3), Y), (None, 5 * Y - 1.0)])
def test_a_classifier_is_given_the_labels_themselves(model, y):
    fit(Classifier(), model, y)
    assert CALLS and all((seen == y[rows_of(table)]).all() for table, seen, _ in CALLS)


def search(learner, grid=None):
    return GridSearchCV(learner, grid or {}, cv=KFold(2, shuffle=True))


WRAPPED = {
    "pipeline": make_pipeline(StandardScaler(with_mean=False, with_std=False), Regressor()),
    "search": search(Regressor()),
    "search of pipelines": search(make_pipeline(make_pipeline(Regressor()))),
    "transformed target": TransformedTargetRegressor(Regressor()),
    "voting": VotingRegressor([("a", Regressor()), ("b", "drop")]),
    "stacking": StackingRegressor([("a", Regressor())], cv=2),
}


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("learner", WRAPPED.values(), ids=WRAPPED)
def test_weights_reach_a_wrapped_estimator(learner, routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        fit(learner, base_weights=BASE)
    assert CALLS
    for table, _, weights in CALLS:
        assert np.ptp(weights / BASE[rows_of(table)]) < 1e-12


def test_weights_are_kept_from_an_ensemble_that_would_refuse_them():
    fit(VotingRegressor([("a", Regressor()), ("b", KNeighborsRegressor())]), base_weights=BASE)
    assert CALLS and all(weights is None for _, _, weights in CALLS)


def test_the_seed_reaches_splitters_and_candidates_but_not_the_users_objects():
    tree = ExtraTreeRegressor(max_depth=2)
    learner, seen = search(make_pipeline(Regressor()), {"regressor": [Regressor(), tree]}), []
    for _ in range(2):
        weights = fit(learner, y=X[:n, 1] ** 2).weights
        seen.append(np.concatenate([weights, *(y for _, y, _ in CALLS)]))
    np.testing.assert_array_equal(*seen)
    assert learner.cv.random_state is None and tree.random_state is None
