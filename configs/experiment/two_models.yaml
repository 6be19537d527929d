# @package _global_
name: two_models
description: Gaussian regression on the first p of d coordinates, where the risk at the peak has no mean.
trial: rfx.trials.two_models:trial
replicates: 2000
block_size: 256

grid:
  width: auto # 1..d
params: {n: 40, d: 100, noise_sd: 0.2}

reductions: [mean, median]

claims:
  population: Standard normal inputs in d dimensions, a linear target with equal coefficients of norm 1, and normal noise.
  boundary: >-
    Within 1 of the threshold the risk has no mean and within 3 no variance, so the sample mean there estimates
    nothing. There is no first descent, because no coordinate is more useful than another.
  streams: {data: the training inputs, noise: the training noise}
  quantities:
    risk: {meaning: "the expected squared error on a new row, exact given the fit, noise included"}

figure:
  title: Mean against median at the peak
  panels:
    - show: risk
      reduction: [mean, median]
      xlabel: coordinates fitted, p
      yscale: log
      cap: 60
      theory: {exact_risk: exact mean}
      marks: {threshold: p = n}
