"""From a cell and some of its replicates to draws. Nothing here knows of files, grids or blocks."""
