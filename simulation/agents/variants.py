"""A model's parameters, and variants of it in which each is free, fixed or tied to another."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trialwise.errors import TrialwiseError, listing


@dataclass(frozen=True)
class Parameter:
    """Fits start within `plausible`. With a `log_offset`, they search over ln(value + log_offset)."""

    name: str
    low: float
    high: float
    plausible: tuple[float, float]
    default: float = 0
    log_offset: float | None = None


@dataclass(frozen=True)
class Variant:
    """Parameter i is offset[i] + sign[i] * parameter source[i]. It is free if it is its own source."""

    name: str
    parameters: Sequence[Parameter]
    source: np.ndarray
    sign: np.ndarray
    offset: np.ndarray

    @property
    def free(self) -> np.ndarray:
        return (self.source == np.arange(len(self.source))) & (self.sign != 0)

    def complete(self, values: np.ndarray) -> np.ndarray:
        """Values (..., parameter) with the fixed and tied ones set."""
        return self.offset + self.sign * values[..., self.source]

    def values(self, given: Mapping[str, float]) -> np.ndarray:
        """From the free parameters by name. Those left out are in the middle of their plausible range."""
        free = {own.name: own for own, is_free in zip(self.parameters, self.free, strict=True) if is_free}
        for name, value in given.items():
            if name not in free or not free[name].low <= value <= free[name].high:
                ranges = listing(f"{own.name} ({own.low:g} to {own.high:g})" for own in free.values())
                raise TrialwiseError(f"Model {self.name} cannot have {name} = {value}. It takes: {ranges}.")
        middles = (
            np.prod(own.plausible) ** 0.5 if own.log_offset is not None else np.mean(own.plausible)
            for own in self.parameters
        )
        return self.complete(
            np.array(
                [given.get(own.name, middle) for own, middle in zip(self.parameters, middles, strict=True)]
            )
        )


def parse_variant(name: str, terms: str, parameters: Sequence[Parameter]) -> Variant:
    """`terms` lists parameters: NAME is free, NAME=0.5 fixed, A=B=C one free value, and A=1-B mirrors B.

    The others are fixed at their defaults. A later term overrides an earlier one.
    """
    names, count = [own.name for own in parameters], len(parameters)
    source, sign, offset = (
        np.arange(count),
        np.zeros(count),
        np.array([float(own.default) for own in parameters]),
    )
    for term in re.sub(r"\s*=\s*", "=", terms.lower()).replace(",", " ").split():
        *others, last = term.split("=")
        mirrored, last = last.startswith("1-"), last.removeprefix("1-")
        number = bool(others and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", last))
        if unknown := [own for own in [*others, last][: len(others) + (not number)] if own not in names]:
            raise TrialwiseError(
                f"Model {name}: there is no parameter {listing(unknown)}. There are: {listing(names)}."
            )
        rows = [names.index(own) for own in others]
        if number:
            if not all(parameters[row].low <= float(last) <= parameters[row].high for row in rows):
                raise TrialwiseError(f"Model {name}: {term} is outside the parameter's bounds.")
            source[rows], sign[rows], offset[rows] = rows, 0, float(last)
        else:
            own = source[names.index(last)]
            followers = np.isin(source, source[rows]) & (sign != 0) | np.isin(np.arange(count), rows)
            source[followers], sign[followers], offset[followers] = own, 1 - 2 * mirrored, mirrored
            sign[own], offset[own] = 1, 0
    return Variant(name, parameters, source, sign, offset)
