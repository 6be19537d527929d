"""Divergences between discrete distributions, in nats or in the units of the ground metric.

Weights are scaled to sum to 1, as SciPy scales them. Under `jit`, bad weights give NaN.
"""

from rfx.divergence._information import jensen_shannon, kl
from rfx.divergence._transport import transport_cost, wasserstein

__all__ = ["jensen_shannon", "kl", "transport_cost", "wasserstein"]
