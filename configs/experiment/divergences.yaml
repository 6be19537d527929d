# @package _global_
name: divergences
description: KL is asymmetric and can be infinite, only Wasserstein-1 sees distance and units, and samples bias all three.
trial: rfx.trials.divergences:trial
replicates: 4000

reductions:
  - {kind: median, quantity: [asymmetry, separation, rescaled]}
  - {kind: mean, quantity: sampled}

claims:
  population: Fixed pairs of distributions on a fine grid; and samples from ten equally likely outcomes.
  boundary: >-
    Only the last panel is random, and the others are exact up to their grid. Its bias is that of the plug-in
    estimate on ten outcomes: with continuous data or many more it is far worse.
  objective: function_of_mean
  streams: {data: the sample}
  quantities:
    asymmetry: "KL between p = N(0, 1) and q = N(0, sd²)"
    separation: the divergence between two uniform distributions of width 1, one moved by the gap
    rescaled: "the divergence between N(0, 1) and N(1, 1) when the line is multiplied by the unit"
    sampled: the divergence of a sample's frequencies from its own distribution, whose true value is 0

figure:
  title: Three divergences
  panels:
    - {show: asymmetry, x: sd, xscale: log, yscale: linear, xlabel: SD of q, ylabel: nats, title: Asymmetry, theory: {exact_asymmetry: closed form}}
    - {show: separation, x: gap, ylabel: divergence, title: "Disjoint from gap 1; KL is infinite", theory: {exact_separation: closed form}}
    - {show: rescaled, x: unit, xscale: log, yscale: log, ylabel: divergence, title: A change of units}
    - {show: sampled, x: samples, xscale: log, yscale: log, ylabel: bias, title: Finite samples, theory: {large_sample: large-sample form}}
