"""The one reader of tables, for `data=table` and `summarize`. It guesses only what a file makes certain."""
