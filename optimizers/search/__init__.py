"""The loop that every method shares: proposals, scoring, selection, budget and report."""
