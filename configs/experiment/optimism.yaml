# @package _global_
name: optimism
description: Reusing a validation set flatters the winner more with every candidate; a sealed test set does not.
trial: rfx.trials.optimism:trial
replicates: 4000

grid:
  candidates: [1, 2, 4, 8, 16, 32, 64, 128, 256]
params: {n: 50, p: 5, noise_sd: 1.0, signal_sd: 0.3}
fixed: [design]

reductions: [mean]

claims:
  population: Normal noise on one fixed signal; each candidate is least squares on its own p random columns.
  boundary: >-
    The candidates are about equally good, which is the worst case for selection. The formula 2σ²p/n is for a
    fixed design and no selection, and does not correct the winner's score.
  distributions: {training: &same "The fixed inputs, with noise of its own.", validation: *same, test: *same}
  streams: {design: the signal and every candidate's columns, noise: the noise of the three sets}
  quantities:
    training: {meaning: the winner's squared error on the training set, within: &rows the mean over rows}
    validation: {label: reused validation, meaning: its error on the set that chose it, within: *rows}
    test: {label: sealed test, meaning: its error on a set that chose nothing, within: *rows}
    training_optimism: {label: "test − training, any candidate", meaning: test less training error, within: the mean over all candidates tried}
    validation_optimism: {label: "test − validation, the winner", meaning: the winner's test less validation error}

figure:
  title: Optimism from training and from selection
  panels:
    - {show: [training, validation, test], xlabel: candidates tried, ylabel: squared error of the winner}
    - {show: [training_optimism, validation_optimism], xlabel: candidates tried, ylabel: optimism, theory: {fixed_design: 2σ²p/n}}
