kind: null
