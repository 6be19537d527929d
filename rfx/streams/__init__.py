"""Named sources of randomness, and designs that cross them inside one replicate."""
