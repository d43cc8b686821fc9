"""Rows of float32 that numba keeps in vector registers, and the matrix tile built from them.

LLVM will not by itself hold a tile's sums in registers across a loop. A `Lanes` value is four registers wide, and
arithmetic on it takes scalars too. Loads and stores are unchecked, so callers pad rows to a multiple of `WIDTH`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 64 if "+avx512f" in numba.core.registry.cpu_target.target_context.codegen().magic_tuple()[2] else 32
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_FLAGS = ("contract",)
# numba passes the first argument itself, which its types do not say.
_intrinsic: Any = intrinsic


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


lanes = Lanes()


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _widened(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == lanes:
        return value
    index, blank = ir.IntType(32), ir.Constant(_VECTOR, ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, kind, types.float32), index(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(index, WIDTH), None))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, arguments[0])
    place = [context.cast(builder, arguments[i], signature.args[i], types.intp) for i in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, kind, array, place)
    return builder.bitcast(pointer, _VECTOR.as_pointer())


@_intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column : column + WIDTH]"""
    if matrix.dtype != types.float32:
        return None
    return lanes(matrix, row, column), lambda c, builder, s, a: builder.load(
        _address(c, builder, s, a), align=4
    )


@_intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=4)

    return (types.void(matrix, row, column, lanes), build) if matrix.dtype == types.float32 else None


@_intrinsic
def spread(_: Any, value: Any) -> Any:
    """A number in every lane."""
    return lanes(value), lambda context, builder, _, arguments: _widened(
        context, builder, arguments[0], value
    )


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            both = zip(arguments, signature.args, strict=True)
            return emit(builder, *(_widened(context, builder, value, kind) for value, kind in both))

        return lanes(left, right), build

    return apply


def _define(function: Any, instruction: str) -> None:
    apply = _binary(lambda builder, left, right: getattr(builder, instruction)(left, right, flags=_FLAGS))

    @overload(function)
    def choose(left, right):  # type: ignore[no-untyped-def]  # numba wants both signatures alike
        return (lambda left, right: apply(left, right)) if lanes in (left, right) else None


for _function, _instruction in (
    (operator.add, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.truediv, "fdiv"),
):
    _define(_function, _instruction)

#: Both keep a NaN in their second argument.
lesser = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
greater = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@numba.njit(inline="always")
def tanh(x: Any) -> Any:
    """A rational function fitted on [-9, 9], within 4e-7 of tanh everywhere."""
    x = greater(-9.0, lesser(9.0, x))
    s = x * x
    top = (((1.34198221e-8 * s + 2.06612627e-5) * s + 0.00349899608) * s + 0.133839803) * s + 1.0
    bottom = (((7.80472945e-7 * s + 0.000329103838) * s + 0.0258902064) * s + 0.467173018) * s + 1.0
    return x * top / bottom


@numba.njit(inline="always")
def tile(
    left: np.ndarray, row: int, right: np.ndarray, column: int, span: Any, upper: Any, lower: Any
) -> Any:
    """Add to `upper` and `lower` the product of two rows of `left` with WIDTH columns of `right`, over `span`."""
    for inner in span:
        weights = load(right, inner, column)
        upper = upper + left[np.uintp(row), np.uintp(inner)] * weights
        lower = lower + left[np.uintp(row + 1), np.uintp(inner)] * weights
    return upper, lower


def padded(count: int, multiple: int = WIDTH) -> int:
    return -(-count // multiple) * multiple


def aligned_zeros(rows: int, columns: int) -> np.ndarray:
    """A float32 matrix that starts on a cache line."""
    buffer = np.zeros(rows * columns + 16, np.float32)
    return buffer[-buffer.ctypes.data % 64 // 4 :][: rows * columns].reshape(rows, columns)
