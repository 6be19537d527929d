# @package _global_
name: paired_seeds
description: Five matched seeds detect a difference far more often than the same five with broken pairing.
trial: rfx.trials.paired_seeds:trial
replicates: 2000

params: {seeds: 5, n: 40, d: 10, ridge: 0.05}
fixed: [example]

reductions:
  - {kind: mean, quantity: [example, difference, sd, variance_removed, twice_covariance]}
  - {kind: proportion, quantity: detected}

claims:
  population: Studies of least squares (A) against ridge regression (B), on normal data with a linear target.
  boundary: >-
    Pairing removes twice the covariance, so it helps only where the methods share their luck. It changes the
    error bar and not the expected difference, and the t test on five skewed values is approximate.
  streams: {data: the study's data sets, example: "the one study that is drawn, on which nothing else depends"}
  quantities:
    example: one study's differences in excess risk, A − B
    difference: {meaning: A − B, within: the mean over the study's seeds}
    sd: {meaning: the spread over a study's seeds, within: "the sample SD, with denominator seeds − 1"}
    detected: whether a two-sided 5% t test finds that B is better
    variance_removed: the variance of the broken differences less that of the matched ones
    twice_covariance: twice the covariance of A and B on matched seeds

figure:
  title: Matched seeds against broken pairing
  panels:
    - {show: example, x: seed, xlabel: " ", ylabel: A − B in one study}
    - {show: sd, xlabel: " ", ylabel: SD over seeds, ylim: [0, 0.32]}
    - {show: detected, ylabel: share of studies that detect it, ylim: [0, 1]}
