# @package _global_
defaults:
  - override /data: digits
  - override /features: fourier

name: benchmark_validity
description: A shifted test set lowers every score but keeps most of the ranking, and the top gaps are chance.
trial: rfx.trials.benchmark_validity:trial
replicates: 200

grid:
  width: [20, 30, 45, 70, 100, 150, 220, 330, 500, 750]
params: {n_train: 400, n_test: 400, pool: 900, shift: 0.6, ridge: 1.0e-3}
fixed: [data, features]

reductions:
  - {kind: mean, quantity: [original, redrawn, shifted, original_rank, redrawn_rank, shifted_rank, binomial_se]}
  - {kind: sd, quantity: redrawn}
  - {kind: proportion, quantity: matches_leader}

claims:
  boundary: >-
    The models were never tuned on the original test set, so this shows sampling error and shift, not
    overfitting to a benchmark. They are one family; rankings across families are less stable.
  construct: How good each model is.
  measurement: Accuracy on one finite test set.
  distributions:
    test: One held set (original), and fresh samples from further held-out rows (redrawn).
    deployment: The redrawn images, moved to the right.
    transformations: A shift by bilinear interpolation, which keeps the label.
  streams: {features: the models' random features, test_rows: the rows of the redrawn test set}
  quantities:
    original: {meaning: accuracy on the original test set}
    redrawn: {meaning: accuracy on a redrawn test set}
    shifted: {meaning: accuracy on that set after the shift}
    original_rank: {meaning: "the model's rank on the original set, from 1 for the best"}
    redrawn_rank: {label: redrawn, meaning: its rank on the redrawn set}
    shifted_rank: {label: shifted, meaning: its rank on the shifted set}
    binomial_se: "√(p(1 − p)/n_test), with p the accuracy on the whole pool"
    matches_leader: whether the model ties or beats the original set's winner on the redrawn set

figure:
  title: Scores against rankings
  panels:
    - {show: [redrawn, shifted], reduction: mean, kind: scatter, x: original, xlabel: original accuracy, ylabel: new accuracy}
    - {show: [redrawn_rank, shifted_rank], kind: scatter, x: original_rank, xlabel: original rank, ylabel: new rank}
    - {show: redrawn, reduction: sd, ylabel: SD of accuracy over test sets, limits: {binomial_se: binomial SE}}
    - {show: matches_leader, ylabel: ties or beats the original winner, yscale: linear}
