# @package _global_
name: plugin_bias
description: The log of a batch mean is biased low, by an amount that no number of replicates removes.
trial: rfx.trials.plugin_bias:trial
replicates: 100000
block_size: 4096

grid:
  batch: [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024]
params:
  sigma: 1.0
  function: log # concave; or square, which is convex
  estimators: [plugin] # and jackknife, second_order, multilevel
  coverage: false # also record whether each delta-method 95% interval holds the target

reductions:
  - {kind: bias, quantity: &estimators ["plugin?", "jackknife?", "second_order?", "multilevel?"], truth: target}
  - {kind: variance, quantity: *estimators}
  - {kind: mse, quantity: *estimators, truth: target, when: [jackknife, second_order, multilevel]}
  - {kind: proportion, quantity: &covers ["plugin_covers?", "jackknife_covers?", "second_order_covers?"]}

claims:
  population: Batches of independent exp(Z) with Z ~ N(0, sigma²); the target is the function of their expectation.
  boundary: >-
    Jensen's inequality gives the plug-in's sign (low for log, high for square) but not its size, which holds
    for this distribution only. A correction lowers the bias and may raise the MSE.
  objective: function_of_mean
  streams:
    data: the batch, whose first draws serve the smaller sizes
    level: how many times the multilevel estimator doubles its batch
    more_data: the draws of that doubled batch
  quantities:
    plugin: {label: plug-in, meaning: the function of the batch mean}
    jackknife: {label: jackknife, meaning: its jackknife correction; at batch 1 the plug-in}
    second_order: {label: second order, meaning: its correction by half the curvature times the mean's variance; at batch 1 the plug-in}
    multilevel: {label: multilevel, meaning: its unbiased correction by one random doubling of the batch; on average it takes 5.4 batches of draws}
    plugin_covers: {label: plug-in, meaning: &interval whether the estimate ± t × the delta-method SE holds the target; at batch 1 that is a point}
    jackknife_covers: {label: jackknife, meaning: *interval}
    second_order_covers: {label: second order, meaning: *interval}

figure:
  title: Plug-in bias of a function of a mean
  panels:
    - &panel
      show: *estimators
      reduction: bias
      x: batch
      xlabel: batch size
      xscale: log
      ylabel: bias
      theory: {exact_bias: exact (plug-in), delta_bias: delta-method asymptote}
    - {<<: *panel, reduction: variance, ylabel: variance, yscale: log, theory: {exact_variance: exact (plug-in)}}
    - {<<: *panel, reduction: mse, ylabel: mean squared error, yscale: log, theory: {}}
    - {<<: *panel, show: *covers, reduction: proportion, ylabel: coverage, theory: {nominal: nominal}}
