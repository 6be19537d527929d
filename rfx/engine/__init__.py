"""From a trial and a grid to stored draws: plan, compile, execute, store."""
