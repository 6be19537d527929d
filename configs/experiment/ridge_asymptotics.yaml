# @package _global_
name: ridge_asymptotics
description: Risk against p/n and ridge for isotropic inputs; the best ridge removes the peak.
trial: rfx.trials.ridge_asymptotics:trial
replicates: 60

grid:
  gamma: [0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 1, 1.2, 1.5, 2, 3, 4]
  ridge: [0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2]
params: {n: 200, signal: 5.0, noise_variance: 1.0}

reductions: [median]

claims:
  population: Standard normal inputs with p = gamma × n columns, a linear target with |β|² = signal, and normal noise.
  boundary: >-
    The curves are limits in n, which the median at finite n only approaches. The best ridge, noise × gamma / signal,
    needs isotropic inputs and numbers that real data does not reveal.
  streams: {data: the training inputs, noise: the training noise}
  quantities:
    excess_risk: {label: excess risk, meaning: "|estimate − β|², the risk above the noise"}

figure:
  title: Ridge regression against its limit
  panels:
    - &panel
      show: excess_risk
      x: gamma
      xlabel: gamma = p/n
      xscale: log
      yscale: log
      cap: 8
      select: {ridge: [0, 0.02, 0.2, 1.6]}
      theory: {limit: limit (Hastie et al.)}
    - {<<: *panel, x: ridge, xlabel: ridge, xscale: symlog, select: {gamma: [0.5, 1, 2]}, cap: null, ylim: [0.5, 12], marks: {best_ridge: best ridge}}
