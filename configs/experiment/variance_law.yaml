# @package _global_
name: variance_law
description: A batch mean's variance is 1/B for independent draws, and far more for correlated or clustered ones.
trial: rfx.trials.variance_law:trial
replicates: 20000

grid:
  batch: [1, 2, 4, 8, 16, 32, 64, 128, 256, 512]
params: {correlation: 0.7, cluster_size: 32}

reductions: [variance]

claims:
  population: Normal draws of variance 1 that are independent, an AR(1) sequence, or clusters with a shared part.
  boundary: Here dependence is short, so 1/B returns with a larger constant. With long memory or one cluster it never does.
  objective: per_example_mean
  streams: {data: each draw's own part, clusters: the shared parts and the sequence's start}
  quantities:
    batch_mean: {label: the batch mean, meaning: the mean of the first B draws}

figure:
  title: The 1/B law and its failures
  panels:
    - {show: batch_mean, x: batch, xlabel: batch size B, xscale: log, yscale: log, theory: {exact: exact}}
