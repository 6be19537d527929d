kind: table
path: null
target: null
task: null # regression or classification; by default, a text target means classification
test_path: null
group: null
drop: []
categorical: []
missing: refuse # or drop, or impute
standardise: true
# Needed only where the file is ambiguous:
delimiter: null
decimal: null
encoding: null
header: null
sheet: null
