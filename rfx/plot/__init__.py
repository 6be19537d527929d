"""Figures of finished estimates. Nothing here computes an estimate."""

from rfx.plot._figure import figure, save

__all__ = ["figure", "save"]
