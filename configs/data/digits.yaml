kind: digits
