"""From seed, stream name, replicate and inner index to a key. This is a file format: see KEY_SCHEME."""

import dataclasses
import hashlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rfx._errors import UsageError, whole_number
from rfx._numerics import is_traced, pytree, static
from rfx.random import threefry

# Any change to the keys needs a new number, and the old scheme kept for the runs that name it.
KEY_SCHEME = 1


@dataclasses.dataclass(eq=False)
class Ledger:
    """Which streams are held, and which a trial has asked for."""

    fixed: tuple[str, ...]
    used: set[str] = dataclasses.field(default_factory=set)


@pytree
class Streams:
    """A trial's first argument. `rng["data"]` is a key; `rng["data", i]` is the i-th of many, from 0.

    Asking twice gives the same key. A held stream gives every replicate the keys of replicate 0.
    """

    _seed: Array
    _replicate: Array
    _ledger: Ledger = static()

    def __getitem__(self, item: str | tuple[str, Any]) -> Array:
        name, inner = item if isinstance(item, tuple) and len(item) == 2 else (item, 0)
        if not isinstance(name, str) or not name:
            raise UsageError(
                f'Ask for a stream by name, as rng["data"] or rng["data", 3], not rng[{item!r}].'
            )
        if not is_traced(inner):
            inner = np.uint32(whole_number("A stream's inner index", inner, 0, 2**32 - 1))
        elif jnp.ndim(inner) or not jnp.issubdtype(jnp.result_type(inner), jnp.integer):
            raise UsageError("A stream's inner index must be one integer: use jax.vmap for several.")
        self._ledger.used.add(name)
        digest = np.frombuffer(hashlib.sha256(name.encode()).digest()[:8], ">u4").astype(np.uint32)
        stream = threefry((np.uint32(0), self._seed), tuple(digest))
        replicate = np.uint32(0) if name in self._ledger.fixed else self._replicate
        words = threefry(stream, (replicate, jnp.asarray(inner).astype(jnp.uint32)))
        return jax.random.wrap_key_data(jnp.stack(words), impl="threefry2x32")
