import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from bagrank.mil import SingleInstanceSVM, SparseMIL
from bagrank.mil.metrics import roc_auc
from bagrank.mil.smil import fit_smil
from tests.mil.test_smil import search_results


@parametrize_with_checks([SparseMIL(), SingleInstanceSVM()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_the_estimator_is_the_function_on_ragged_bags():
    bags, negatives = search_results(0, 3, 12, 4, 50)
    bags[1] = bags[1][:5]
    first = [np.arange(len(bag)) + 1 for bag in bags]
    X, y = [negatives[:20], *bags, negatives[20:]], [-1, 1, 1, 1, -1]
    model = SparseMIL().fit(X, y, first_weights=first, costs=[2, 1, 3, 1, 1])
    fit = fit_smil(bags, negatives, first_weights=first, bag_costs=[1, 3, 1], negative_costs=[2] * 20 + [1] * 30)
    assert model.converged_
    assert model.objective_ == fit.objective
    assert np.array_equal(model.instance_weights_[1], fit.weights[1])
    assert model.decision_function(bags) == pytest.approx([scores.max() for scores in model.instance_scores_], abs=1e-5)


def test_grid_search_splits_bags():
    bags, negatives = search_results(0, 8, 10, 3, 80)
    search = GridSearchCV(SparseMIL(), {"rounds": [0, 2]}, cv=2, scoring="roc_auc")
    assert search.fit([*bags, *np.split(negatives, 8)], [1] * 8 + [0] * 8).best_score_ > 0.9


@pytest.mark.parametrize("estimator", [SparseMIL(), SingleInstanceSVM()])
def test_noisy_bags_teach_the_category(estimator):
    bags, negatives = search_results(0, 6, 20, 6, 200)
    (unseen,), _ = search_results(1, 1, 200, 100, 1)
    truth = np.arange(200) < 100
    estimator.fit([*bags, negatives], [1] * 6 + [0])
    assert roc_auc(truth, estimator.decision_function(unseen)) > 0.95
    assert estimator.score(unseen, truth) > 0.75
