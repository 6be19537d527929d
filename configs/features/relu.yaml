kind: relu
weights: gaussian # or sphere
bias: 0.0 # the SD of a random bias
