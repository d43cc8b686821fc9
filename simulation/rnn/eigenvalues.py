"""The leading eigenvalues of recurrent weights: finding, averaging and imposing them."""

from collections.abc import Iterable, Sequence

import numpy as np

from trialwise.errors import TrialwiseError


def ranked_eigenvalues(matrix: np.ndarray) -> np.ndarray:
    """By falling real part, then by falling imaginary part."""
    return np.sort_complex(np.linalg.eigvals(matrix.astype(float)))[::-1]


def mean_leading_eigenvalues(matrices: Iterable[np.ndarray], n_pairs: int = 2) -> np.ndarray:
    """The means, rank by rank, of the leading eigenvalues, with each two in turn made an exact conjugate pair."""
    means = np.mean([ranked_eigenvalues(matrix)[: 2 * n_pairs] for matrix in matrices], axis=0).reshape(-1, 2)
    upper = means.real.mean(axis=1) + 1j * np.abs(means.imag).mean(axis=1)
    return np.column_stack([upper, upper.conj()]).ravel()


def with_conjugates(values: Sequence[complex] | Sequence[str]) -> np.ndarray:
    """The values, ranked, with any conjugate that is missing."""
    try:
        given = np.array([complex(str(value).replace(" ", "").replace("i", "j")) for value in values])
    except ValueError:
        given = np.array([np.nan])
    if not np.isfinite(given).all():
        raise TrialwiseError("Eigenvalues must be finite numbers, like 1.26+0.23j.")
    return np.sort_complex(
        np.r_[given.astype(complex), [value.conj() for value in given if value.conj() not in given]]
    )[::-1]


def _in_twos(values: np.ndarray) -> list[np.ndarray]:
    """Indices of each conjugate pair's upper half, and of the real values two by two; a lone one comes last."""
    order = np.argsort(-values.real, kind="stable")
    reals = order[values[order].imag == 0]
    groups = [*order[values[order].imag > 0, None], *(reals[i : i + 2] for i in range(0, len(reals), 2))]
    return sorted(groups, key=lambda g: (len(g) == 1 and not values[g[0]].imag, -values[g].real.mean()))


def impose_eigenvalues(matrix: np.ndarray, targets: Sequence[complex]) -> np.ndarray:
    """A real matrix with `targets` in place of its leading eigenvalues, and all its other ones as they were.

    No conjugate pair is split: of the sets that are closed under conjugation, the one with the largest real parts
    is replaced.
    """
    from scipy.linalg import block_diag

    wanted, matrix = with_conjugates(targets), matrix.astype(float)
    values, vectors = np.linalg.eig(matrix)
    order = np.argsort(-values.real, kind="stable")
    reals, pairs = order[values[order].imag == 0], order[values[order].imag > 0]
    options = [
        np.r_[pairs[:count], reals[: len(wanted) - 2 * count]]
        for count in range(min(len(wanted) // 2, len(pairs)) + 1)
        if len(wanted) - 2 * count <= len(reals)
    ]
    if not options:
        raise TrialwiseError(
            f"{len(wanted)} eigenvalues cannot be imposed on {len(matrix)} units without splitting a conjugate "
            "pair. Give an even number, no larger than the network."
        )
    chosen = max(options, key=lambda own: values[own].real @ (1 + (values[own].imag > 0)))

    def real_basis(indices: Iterable[int]) -> list[np.ndarray]:
        return [
            part
            for i in indices
            for part in (vectors[:, i].real, vectors[:, i].imag)[: 1 + bool(values[i].imag)]
        ]

    front = real_basis(chosen[np.concatenate(_in_twos(values[chosen]))])
    basis = np.column_stack([*front, *real_basis(np.setdiff1d(np.r_[reals, pairs], chosen))])
    blocks = [
        [[own[0].real, own[0].imag], [-own[0].imag, own[0].real]] if own[0].imag else np.diag(own.real)
        for own in (wanted[group] for group in _in_twos(wanted))
    ]
    columns = basis[:, : len(front)]
    return matrix + (columns @ block_diag(*blocks) - matrix @ columns) @ np.linalg.inv(basis)[: len(front)]
