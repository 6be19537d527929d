kind: deep
depth: 2 # hidden layers
limit: ntk # the tangent kernel; or nngp
activation: relu # or erf
bias: 0.0
