"""A Numba type for one float32 of each of `LANES` samples, with arithmetic on all at once.

A lane matrix is an array of shape (rows, columns, LANES) whose last axis is contiguous.
"""

import math
import operator
from typing import Any

from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 32
_LN2 = math.log(2)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)

# Callers omit an intrinsic's first parameter, which Numba's annotations do not say.
intrinsic: Any = extending.intrinsic


class Lanes(types.Type):
    """The type, as Numba sees it."""

    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, _FLOATS)


_lanes = Lanes()


def _spread(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """A number in every lane."""
    if kind == _lanes:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS([0] * LANES))


def _define(operation: Any, instruction: str) -> None:
    @type_callable(operation)
    def result(_: Any) -> Any:
        return lambda a, b: _lanes if _lanes in (a, b) else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b = (_spread(context, builder, *x) for x in zip(signature.args, values, strict=True))
        if instruction == "max":  # A NaN in `a` is passed on.
            return builder.select(builder.fcmp_ordered("<", a, b), b, a)
        return getattr(builder, instruction)(a, b, flags=("contract",))

    for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(operation, *kinds)(emit)


def larger(a: Any, b: Any) -> Any:
    """The larger of two values in each lane. Only kernels can call this."""
    raise NotImplementedError


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
_define(larger, "max")


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    strides = cgutils.unpack_tuple(builder, array.strides)
    offset = builder.add(builder.mul(values[1], strides[0]), builder.mul(values[2], strides[1]))
    start = builder.bitcast(array.data, ir.IntType(8).as_pointer())
    return builder.bitcast(builder.gep(start, [offset]), _FLOATS.as_pointer())


@intrinsic
def get(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """One entry of a lane matrix."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4, typ=_FLOATS)

    return _lanes(matrix, types.intp, types.intp), emit


@intrinsic
def put(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """Set one entry of a lane matrix."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[3], _address(context, builder, signature, values), align=4)

    return types.void(matrix, types.intp, types.intp, _lanes), emit


@intrinsic
def zero(_: Any) -> Any:
    """0 in every lane."""
    return _lanes(), lambda *_: _FLOATS([0.0] * LANES)


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    """The square root of every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS])
        name = f"llvm.sqrt.v{LANES}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)

    return _lanes(_lanes), emit


@intrinsic
def _from_bits(_: Any, x: Any) -> Any:
    """The floats whose bit patterns are these whole numbers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(builder.fptosi(values[0], _INTEGERS), _FLOATS)

    return _lanes(_lanes), emit


@intrinsic
def _to_bits(_: Any, x: Any) -> Any:
    """The bit patterns of these floats, as numbers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sitofp(builder.bitcast(values[0], _INTEGERS), _FLOATS)

    return _lanes(_lanes), emit


@njit(forceinline=True)
def _rounded(x: Any) -> Any:
    """A float32 near 1.5 * 2^23 has no bits left for a fraction."""
    return x + 1.5 * 2**23 - 1.5 * 2**23


@njit(forceinline=True)
def _power_of_two(n: Any) -> Any:
    return _from_bits((n + 127) * 2**23)


@njit(forceinline=True)
def exp(x: Any) -> Any:
    """e^x as 2^n * e^r, with n whole and e^r from its series. x is clamped to [-87, 87]."""
    x = 0 - larger(0 - larger(x, -87), -87)
    n = _rounded(x * (1 / _LN2))
    r = x - n * 0.693359375 - n * (_LN2 - 0.693359375)  # The first product is exact.
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * _power_of_two(n)


@njit(forceinline=True)
def log(x: Any) -> Any:
    """ln x as n ln 2 + ln m, with n whole, m near 1, and ln m from the series of artanh."""
    n = _rounded(_to_bits(x) * 2.0**-23 - 127)
    m = x * _power_of_two(0 - n)
    z = (m - 1) / (m + 1)
    square = z * z
    return n * _LN2 + z * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))
