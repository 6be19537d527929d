kind: teacher
dim: 6
function: kink
