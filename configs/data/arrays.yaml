kind: arrays
path: null # an .npz that holds x and y, or an .npy of inputs
y: null # an .npy of targets
test_x: null
test_y: null
task: null
standardise: true
