"""Fits at many widths of one nested design. docs/accuracy.md explains the method."""
