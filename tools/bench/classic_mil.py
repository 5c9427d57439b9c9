"""The classic MIL sets, such as Musk and Elephant, beside misvm's sMIL if that is installed.

Run as `python -m bagrank.tools.bench.classic_mil FILE.csv...`. A row is an instance: its bag's label, 0 or 1, its bag's
number, then its features.
"""

import importlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import typer
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

from ...mil.estimators import BagTransformer, SingleInstanceSVM, SparseMIL
from ...mil.metrics import roc_auc
from ..cli.common import print_table

FOLDS = 10


def read_bags(file: Path) -> tuple[list[np.ndarray], np.ndarray]:
    table = np.loadtxt(file, delimiter=",")
    bags = [table[table[:, 1] == number] for number in np.unique(table[:, 1])]
    return [bag[:, 2:] for bag in bags], np.array([bag[:, 0].max() > 0 for bag in bags])


def outputs(bags: list[np.ndarray], labels: np.ndarray, test: list[np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    """Each method's scores of the test bags, with its own cut at 0. misvm gets the gamma and C that we chose."""
    scaler = BagTransformer(StandardScaler()).fit(bags)
    bags, test = list(scaler.transform(bags)), list(scaler.transform(test))
    plain = SparseMIL(rounds=0)
    for name, model in (("Single-instance SVM", SingleInstanceSVM()), ("sMIL", plain), ("sMIL, refined", SparseMIL())):
        yield name, model.fit(bags, labels).decision_function(test) - model.threshold_
    if importlib.util.find_spec("misvm"):
        peer = importlib.import_module("misvm").sMIL(kernel="rbf_av", gamma=plain.gamma_, C=plain.C_, verbose=False)
        peer.fit(bags, 2.0 * labels - 1)
        yield "misvm's sMIL", peer.predict(test)


def main(files: list[Path]) -> None:
    for file in files:
        bags, labels = read_bags(file)
        measures: dict[str, list[tuple[float, float]]] = {}
        for train, test in StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(labels, labels):
            for name, scores in outputs([bags[row] for row in train], labels[train], [bags[row] for row in test]):
                accuracy = float(np.mean((scores > 0) == labels[test]))
                measures.setdefault(name, []).append((roc_auc(labels[test], scores), accuracy))
        rows = [(name, *(f"{mean:.3f}" for mean in np.mean(folds, axis=0))) for name, folds in measures.items()]
        print_table(("Method", "ROC AUC", "Accuracy"), rows, f"{file.stem}: mean of {FOLDS} folds")


if __name__ == "__main__":
    typer.run(main)
