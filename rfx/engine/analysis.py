"""Reading a traced program: how much work it is, and making its LAPACK calls safe to batch."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jax.extend import core

# Operations for an n × n matrix, over n³, weighted by how slowly each runs beside a matrix product.
_FACTORISATIONS = {
    "cholesky": 1, "lu": 2, "triangular_solve": 2, "geqrf": 3, "geqp3": 6, "qr": 5, "householder_product": 2,
    "ormqr": 3, "eigh": 10, "tridiagonal": 5, "hessenberg": 8, "svd": 25, "eig": 60, "schur": 60,
}  # fmt: skip
_RANDOM_ELEMENT, _ELEMENT, _OPERATION, _LOOP_TRIPS = 400, 2, 100, 10
SECOND_COST = 4e10  # about a second of one core
LONG_COST = 5 * SECOND_COST  # of a replicate that is not worth computing just to check or time it


class Workload(NamedTuple):
    cost: float  # roughly floating-point operations; the same on every machine
    largest_bytes: int  # of an array that the program makes


def _inner(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from _inner(item)
    elif hasattr(value, "eqns"):
        yield getattr(value, "jaxpr", value)


def workload(jaxpr: Any) -> Workload:
    cost, largest = 0.0, 0
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        size = max((math.prod(getattr(var.aval, "shape", ())) for var in equation.outvars), default=0)
        largest = max(largest, 8 * size)
        if parts := [workload(inner) for inner in _inner(list(equation.params.values()))]:
            trips = equation.params.get("length", _LOOP_TRIPS if name == "while" else 1)
            cost += trips * (min if name == "cond" else sum)(part.cost for part in parts)
            largest = max(largest, *(part.largest_bytes for part in parts))
        elif name == "dot_general":
            shape = equation.invars[0].aval.shape
            cost += 2 * size * math.prod(shape[axis] for axis in equation.params["dimension_numbers"][0][0])
        elif name in _FACTORISATIONS:
            cost += _factorisation_cost(equation)
        else:
            cost += _OPERATION + size * (_RANDOM_ELEMENT if name in ("random_bits", "sort") else _ELEMENT)
    return Workload(cost, largest)


def _factorisation_cost(equation: Any) -> float:
    largest = max(math.prod(var.aval.shape) for var in equation.invars)
    return _FACTORISATIONS[equation.primitive.name] * largest * min(equation.invars[0].aval.shape[-2:])


# Before 0.12, jaxlib spreads a batch of LAPACK calls over XLA's thread pool and then waits for them from
# inside that pool, which hangs once every thread is waiting. Batches below this cost are not spread.
_BATCHED_LAPACK_CAN_HANG = jax.__version_info__ < (0, 12)
_INLINE_COST = 20_000


def safe_function(program: Any, on_cpu: bool) -> Callable[..., Any]:
    """A traced program as a function that cannot hang that way."""
    return core.jaxpr_as_fun(_with_serial_lapack(program) if on_cpu and _BATCHED_LAPACK_CAN_HANG else program)


def _with_serial_lapack(program: Any) -> Any:
    """The same program, with every large batch of LAPACK calls turned into a loop."""
    if isinstance(program, tuple):
        items = [_with_serial_lapack(item) for item in program]
        if all(new is old for new, old in zip(items, program, strict=True)):
            return program
        return type(program)(*items) if hasattr(program, "_fields") else tuple(items)
    if isinstance(program, core.ClosedJaxpr):
        jaxpr = _with_serial_lapack(program.jaxpr)
        return program if jaxpr is program.jaxpr else core.ClosedJaxpr(jaxpr, program.consts)
    if not isinstance(program, core.Jaxpr):
        return program
    equations = [_serial_equation(equation) for equation in program.eqns]
    unchanged = all(new is old for new, old in zip(equations, program.eqns, strict=True))
    return program if unchanged else program.replace(eqns=equations)


def _serial_equation(equation: Any) -> Any:
    if equation.primitive.name not in _FACTORISATIONS:
        params = {name: _with_serial_lapack(value) for name, value in equation.params.items()}
        unchanged = all(params[name] is value for name, value in equation.params.items())
        return equation if unchanged else equation.replace(params=params)
    batch = equation.invars[0].aval.shape[:-2]
    count, cost = math.prod(batch), _factorisation_cost(equation)
    if count <= 1 or cost <= _INLINE_COST:
        return equation
    group = int(_INLINE_COST * count / cost)

    @jax.jit
    def looped(*operands: Any) -> Any:
        flat = [operand.reshape(count, *operand.shape[len(batch) :]) for operand in operands]
        results = jax.lax.map(
            lambda one: equation.primitive.bind(*one, **equation.params),
            flat,
            batch_size=group if group > 1 else None,
        )
        return jax.tree.map(lambda result: result.reshape(*batch, *result.shape[1:]), results)

    (call,) = jax.make_jaxpr(looped)(
        *(jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in equation.invars)
    ).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)
