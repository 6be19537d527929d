kind: neural
activation: erf # or relu, step
weights: gaussian
bias: 0.0
