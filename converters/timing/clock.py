"""The map from one clock to another, and its fit to paired times."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

_WANDER_WINDOW = 15


@dataclass(frozen=True)
class Clock:
    """Maps a device's time t to `offset + scale * t`, plus any slow wander about that line."""

    offset: float = 0.0
    scale: float = 1.0
    method: str = "reference"
    n_matched: int = 0
    residual: float = np.nan
    max_residual: float = np.nan
    wander: np.ndarray = field(default_factory=lambda: np.empty((2, 0)))  # device times, corrections

    def __call__(self, times: Any) -> Any:
        mapped = times * self.scale
        mapped += self.offset
        return mapped + np.interp(times, *self.wander) if self.wander.size else mapped

    def shifted(self, seconds: float) -> "Clock":
        return replace(self, offset=self.offset + seconds)


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def fit_clock(source: np.ndarray, target: np.ndarray, method: str = "") -> Clock:
    """Fit ascending `source` times to their `target` times, passing over outliers.

    Crystals wander with temperature. Where a running median explains most of what a straight line leaves,
    it is kept as a correction.
    """
    differences, kept = target - source, np.ones(len(source), dtype=bool)
    for _ in range(3):
        centre = source[kept].mean()
        x, mean = source[kept] - centre, differences[kept].mean()
        drift = float(x @ (differences[kept] - mean) / (x @ x)) if x.any() else 0.0
        residuals = differences - mean - drift * (source - centre)
        spread = np.abs(residuals - np.median(residuals))
        inliers = spread <= max(8 * np.median(spread), 2e-4)
        if np.array_equal(inliers, kept):
            break
        kept = inliers
    source, residuals, wander = source[kept], residuals[kept], np.empty((2, 0))
    if len(source) > 2 * _WANDER_WINDOW:
        padded = np.pad(residuals, _WANDER_WINDOW // 2, mode="reflect", reflect_type="odd")
        smooth = np.median(np.lib.stride_tricks.sliding_window_view(padded, _WANDER_WINDOW), axis=1)
        if _rms(residuals) > max(2 * _rms(residuals - smooth), 2e-5):
            wander, residuals = np.stack([source, smooth]), residuals - smooth
    offset = float(mean - drift * centre)
    return Clock(
        offset, 1 + drift, method, len(source), _rms(residuals), float(np.abs(residuals).max()), wander
    )
