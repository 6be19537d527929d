# @package _global_
name: batch_objective
description: A contrastive objective's target moves with the batch size, under log B; a per-example loss's does not.
trial: rfx.trials.batch_objective:trial
replicates: 1000

grid:
  batch: [1, 2, 4, 8, 16, 32, 64, 128, 256]
params: {dim: 6, correlation: 0.8}

reductions: [mean, variance]

claims:
  population: Pairs of correlated normal vectors, scored by the best possible critic.
  boundary: No critic is trained, so this shows what the objective means at each batch size, not which batch size learns best.
  streams: {data: the first view, noise: what the second view adds}
  quantities:
    contrastive_bound: {meaning: log B less the InfoNCE loss, within: the mean over the batch, objective: batch_defined}
    per_example_loss: {meaning: the best predictor's squared error, within: the mean over the batch and the dimensions, objective: per_example_mean}

figure:
  title: Batch-defined against per-example objectives
  panels:
    - {show: contrastive_bound, reduction: mean, xlabel: batch size B, ylabel: log B − contrastive loss (nats), theory: {log_batch: log B, information: mutual information}}
    - {show: per_example_loss, reduction: mean, xlabel: batch size B, ylabel: per-example loss, ylim: [0, 0.6], theory: {expected_loss: expected loss}}
