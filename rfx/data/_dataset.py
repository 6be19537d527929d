"""A finite pool of rows, and drawing training and test rows from it."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jax import Array, lax

from rfx._errors import UsageError, whole_number
from rfx._numerics import pytree, static
from rfx.data import _scaling


class Split(NamedTuple):
    """Targets have shape (rows, outputs); labels are one-hot."""

    x: Array
    y: Array
    test_x: Array
    test_y: Array


@dataclasses.dataclass(frozen=True)
class About:
    """Words about the data. They stay out of its digest, so that moving a file does not change the run."""

    datasheet: tuple[tuple[str, str], ...] = dataclasses.field(default=(), repr=False)
    notes: tuple[str, ...] = dataclasses.field(default=(), repr=False)


@pytree
class Dataset:
    """A pool of rows, as a pytree. Build one with the functions of `rfx.data`.

    Attributes:
        y: class numbers if there are `classes`, else (rows, outputs) targets.
        test_x, test_y: a separate pool of test rows, if there is one.
        groups: each row's group number. No group is split between training and test rows.
        classes: the class names; empty for regression.
        image_shape: (height, width) if each row is an image.
    """

    x: Any
    y: Any
    test_x: Any = None
    test_y: Any = None
    groups: Any = None
    classes: tuple[str, ...] = static(default=())
    image_shape: tuple[int, ...] = static(default=())
    _divisor: float = static(default=1.0)
    _measured: int = static(default=0)  # leading columns that may be imputed and standardised
    _standardise: bool = static(default=False)
    _largest_group: int = static(default=1)
    _about: About = static(default=About())

    @property
    def dim(self) -> int:
        return self.x.shape[1]

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader noticed, such as a column that looks like an identifier."""
        return self._about.notes

    def room(self, n_train: int = 0, n_validation: int = 0) -> tuple[int, int]:
        """The most training rows that a split can have, and the most test rows beside these others."""
        if self.test_x is not None:
            return len(self.x) - n_validation, len(self.test_x)
        usable = len(self.x) - n_validation - self._spare(n_validation)
        return usable - 1, usable - n_train

    def _spare(self, n_validation: int) -> int:
        """Rows that go unused, so that no group lies on both sides of a border."""
        return (self._largest_group - 1) * (2 if n_validation else 1)

    def split(self, key: Array, n_train: int, n_test: int) -> Split:
        """Disjoint training and test rows, with any scaling fitted on the training rows alone.

        With a separate test pool, the test rows are its first `n_test`, whatever the key. With one key,
        fewer training rows are a prefix of more.
        """
        return self._split(key, n_train, n_test, 0)

    def validation(self, key: Array, n_train: int, n_test: int, n_validation: int) -> tuple[Array, Array]:
        """Inputs and targets of further rows, apart from both sides of `split(key, n_train, n_test)`.

        They come from the training pool, and are scaled as the test rows are. They change no split.
        """
        return self._split(key, n_train, n_test, whole_number("n_validation", n_validation))[2:]

    def _split(self, key: Array, n_train: int, n_test: int, n_validation: int) -> Split:
        """The training rows, with the validation rows if there are any, or else with the test rows."""
        n_train, n_test = whole_number("n_train", n_train), whole_number("n_test", n_test)
        self._check_room(n_train, n_test, n_validation)
        pool = self if jnp.result_type(float) == np.float64 else self._for_float32()
        x, y = jnp.asarray(pool.x), jnp.asarray(pool.y)
        train, held = self._rows(key, n_train, n_test if self.test_x is None else 0, n_validation)
        if self.test_x is None or n_validation:
            held_x, held_y = x[held], y[held]
        else:
            held_x, held_y = jnp.asarray(pool.test_x[:n_test]), jnp.asarray(pool.test_y[:n_test])
        (x, held_x), (y, held_y) = self._inputs(x[train], held_x), self._targets(y[train], held_y)
        return Split(x, y, held_x, held_y)

    def _check_room(self, n_train: int, n_test: int, n_validation: int) -> None:
        most_train, most_test = self.room(n_train, n_validation)
        if n_train <= most_train and n_test <= most_test:
            return
        asked = f"n_train={n_train}, n_validation={n_validation}" if n_validation else f"n_train={n_train}"
        have = f"{len(self.x):,} rows"
        if self.test_x is not None:
            have = f"{len(self.x):,} training and {most_test:,} test rows"
        if spare := self._spare(n_validation):
            have += f", of which {spare} are kept spare so that no group is split"
        raise UsageError(
            f"{asked} and n_test={n_test} need more rows than the data has ({have}): lower them."
        )

    def _for_float32(self) -> "Dataset":
        """The same data once standardised, but with no column that rounding to float32 would ruin."""
        if not (self._standardise and isinstance(self.x, np.ndarray) and self.x.dtype == np.float64):
            return self
        x, test_x = _scaling.within_float32(self.x, self.test_x, self._measured, rescale=True)
        y, test_y = self.y, self.test_y
        if not self.classes:
            y, test_y = _scaling.within_float32(y, test_y, y.shape[1], rescale=False)
        return dataclasses.replace(self, x=x, y=y, test_x=test_x, test_y=test_y)

    def _rows(self, key: Array, n_train: int, n_test: int, n_validation: int) -> tuple[Array, Array]:
        if self.groups is None:
            rows = _without_replacement(key, len(self.x), n_test + n_train + n_validation)
            train, start = rows[n_test:][:n_train], n_test + n_train
        else:
            group_rank, row_rank = (jr.permutation(part, len(self.x)) for part in jr.split(key))
            rows = jnp.lexsort((row_rank, group_rank[self.groups]))
            train, start = rows[::-1][:n_train], n_test + self._spare(0)
        return train, rows[start:][:n_validation] if n_validation else rows[:n_test]

    def _inputs(self, x: Array, test_x: Array) -> tuple[Array, Array]:
        x, test_x = x.astype(float) / self._divisor, test_x.astype(float) / self._divisor
        if not self._measured:
            return x, test_x
        return _scaling.standardised(x, test_x, self._measured, scale=self._standardise)

    def _targets(self, y: Array, test_y: Array) -> tuple[Array, Array]:
        if self.classes:
            return jax.nn.one_hot(y, len(self.classes)), jax.nn.one_hot(test_y, len(self.classes))
        return _scaling.centred(y, test_y) if self._standardise else (y, test_y)

    def claims(self) -> dict[str, Any]:
        """What this data adds to the contract of every estimate made with it."""
        pool = f"this finite pool of {len(self.x):,} rows"
        if self.test_x is None:
            whole = ", and no group is on both sides" * (self.groups is not None)
            sampling = {
                "population": (
                    f"Training and test rows are drawn together, without overlap, from {pool}{whole}."
                ),
                "streams": {
                    "data": (
                        "the training rows and the test set: the test set varies whenever this stream does"
                    )
                },
            }
        else:
            sampling = {
                "population": f"Training rows are drawn without replacement from {pool}.",
                "streams": {"data": "the training rows"},
                "held": "the test set, which is the first rows of a separate test pool and never varies",
            }
            pool += " and on the test set"
        return {
            **sampling,
            "validity": f"The SE is conditional on {pool}: it leaves out the error of having sampled them.",
            "datasheet": dict(self._about.datasheet),
        }


def _without_replacement(key: Array, size: int, count: int) -> Array:
    """The first `count` steps of a Fisher-Yates shuffle, all at once.

    Step i swaps place i with a partner at or after it, and draws what the partner held. That is the partner's
    own row, unless an earlier step had the same partner and left there what its own place held.
    """
    steps = jnp.arange(count, dtype=jnp.int32)
    with jax.threefry_partitionable(True):  # or a longer shuffle would not begin with a shorter one
        partners = jr.randint(key, (count,), steps, size, jnp.int32)
    # A place holds what the last step to pick it held, and so on back to a place that none picked.
    last_to_pick = (
        jnp.full(count, -1, jnp.int32).at[partners].max(jnp.where(partners > steps, steps, -1), mode="drop")
    )
    held = jnp.where(last_to_pick < 0, steps, last_to_pick)
    held = lax.fori_loop(0, count.bit_length(), lambda _, chain: chain[chain], held)
    partners, order = lax.sort((partners, steps), num_keys=2)
    repeats = jnp.append(False, partners[1:] == partners[:-1])
    return jnp.zeros_like(steps).at[order].set(jnp.where(repeats, held[jnp.roll(order, 1)], partners))
