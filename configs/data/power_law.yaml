kind: power_law
dim: 1000
decay: 1.5 # input j has variance j^-decay
target_decay: 2.0 # and holds j^-target_decay of the target's mean square
