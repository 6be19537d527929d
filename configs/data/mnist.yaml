kind: mnist
path: null # a folder of IDX files; by default they are downloaded once
