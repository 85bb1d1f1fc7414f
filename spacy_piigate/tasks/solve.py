"""Solves a ridge head in closed form, choosing its settings by grouped cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from sklearn.linear_model import Ridge
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.preprocessing import StandardScaler
from tqdm import tqdm

FOLD_COUNT = 5
_PENALTIES = np.array([1.0, 10, 100, 1e3, 1e4, 1e5])


@dataclass(frozen=True, order=True)
class _Trial:
    loss: float
    accuracy: float
    layer: int
    penalty: float
    temperature: float


def solve_head(
    layers: Sequence[NDArray[np.float32]], labels: NDArray[np.bool_], groups: Sequence[int]
) -> dict[str, Any]:
    """Return the numeric fields of an AnyJev head. `layer` indexes the best of `layers`."""
    signs = np.where(labels, 1.0, -1.0)
    folds = list(StratifiedGroupKFold(FOLD_COUNT).split(signs, labels, groups))
    trials = []
    for layer, states in enumerate(tqdm(layers, "Solving", disable=None, unit=" layers")):
        held_out = np.empty((len(signs), len(_PENALTIES)))
        for train, test in folds:
            # One target for each penalty, so that they share one Gram matrix.
            scaler, ridge = _fit_ridge(
                states[train], np.tile(signs[train, None], len(_PENALTIES)), _PENALTIES
            )
            held_out[test] = ridge.predict(scaler.transform(states[test]))
        for penalty, margins in zip(_PENALTIES.tolist(), held_out.T * signs, strict=True):
            loss, temperature = _fit_temperature(margins)
            trials.append(_Trial(loss, float((margins > 0).mean()), layer, penalty, temperature))
    best = min(trials)
    scaler, ridge = _fit_ridge(layers[best.layer], signs, best.penalty)
    class_weights = np.array([0.5, -0.5])
    arrays = {
        "W": np.outer(ridge.coef_, class_weights),
        "b": ridge.intercept_ * class_weights,
        "mean": scaler.mean_,
        "scale": scaler.scale_,
    }
    return {
        "method": "head:ridge",
        "layer": best.layer,
        "temperature": best.temperature,
        "params": {"lam": best.penalty},
        "n_calib": len(signs),
        "cv": {"oof_nll": best.loss, "oof_acc": best.accuracy},
        **{name: values.astype(np.float32).tolist() for name, values in arrays.items()},
    }


def _fit_ridge(
    states: NDArray[np.float32], targets: NDArray[np.float64], penalty: Any
) -> tuple[StandardScaler, Ridge]:
    scaler = StandardScaler()
    standardized = scaler.fit_transform(states.astype(np.float64))
    return scaler, Ridge(penalty, solver="cholesky", copy_X=False).fit(standardized, targets)


def _fit_temperature(margins: NDArray[np.float64]) -> tuple[float, float]:
    """Return the minimum log loss, and the temperature that achieves it."""
    # On separable data the temperature tends to zero, so a lower bound prevents saturation.
    result = minimize_scalar(
        lambda t: np.logaddexp(0, -margins / np.exp(t)).mean(), bounds=(-3, 3), method="bounded"
    )
    return float(result.fun), float(np.exp(result.x))
