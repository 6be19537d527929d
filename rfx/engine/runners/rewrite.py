"""Turning a traced program's large batches of LAPACK calls into loops, which cannot hang a CPU."""

import math
from typing import Any

import jax
from jax import lax
from jax.extend import core

from rfx.engine.runners.analysis import FACTORISATIONS, factorisation_cost

# Before 0.12, jaxlib spreads a batch of LAPACK calls over XLA's thread pool and then waits for them from
# inside that pool, which hangs once every thread is waiting. Batches below this cost are not spread.
BATCHED_LAPACK_CAN_HANG = jax.__version_info__ < (0, 12)
_INLINE_COST = 20_000


def with_serial_lapack(program: Any) -> Any:
    """Rewrite a program, or those among the parameters of an equation. Anything else stays as it is."""
    if isinstance(program, tuple):
        items = [with_serial_lapack(item) for item in program]
        if all(new is old for new, old in zip(items, program, strict=True)):
            return program
        return type(program)(*items) if hasattr(program, "_fields") else tuple(items)
    if isinstance(program, core.Jaxpr):
        equations = [_rewritten(equation) for equation in program.eqns]
        unchanged = all(new is old for new, old in zip(equations, program.eqns, strict=True))
        return program if unchanged else program.replace(eqns=equations)
    if isinstance(program, core.ClosedJaxpr):
        jaxpr = with_serial_lapack(program.jaxpr)
        return program if jaxpr is program.jaxpr else core.ClosedJaxpr(jaxpr, program.consts)
    return program


def _rewritten(equation: Any) -> Any:
    if equation.primitive.name in FACTORISATIONS:
        return _looped_lapack(equation)
    params = {name: with_serial_lapack(value) for name, value in equation.params.items()}
    unchanged = all(params[name] is value for name, value in equation.params.items())
    return equation if unchanged else equation.replace(params=params)


def _looped_lapack(equation: Any) -> Any:
    batch = equation.invars[0].aval.shape[:-2]
    count, cost = math.prod(batch), factorisation_cost(equation)
    if count <= 1 or cost <= _INLINE_COST:
        return equation
    group = int(_INLINE_COST * count / cost)

    def looped(*operands: Any) -> Any:
        flat = [operand.reshape(count, *operand.shape[len(batch) :]) for operand in operands]
        results = lax.map(
            lambda one: equation.primitive.bind(*one, **equation.params),
            flat,
            batch_size=group if group > 1 else None,
        )
        return jax.tree.map(lambda result: result.reshape(*batch, *result.shape[1:]), results)

    operands = (jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in equation.invars)
    (call,) = jax.make_jaxpr(jax.jit(looped))(*operands).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)
