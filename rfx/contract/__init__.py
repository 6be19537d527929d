"""What an estimate claims: the part that its author declares, and the part that rfx derives."""
