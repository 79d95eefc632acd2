"""Every paid call passes here: ledger, prices, budget, pacing and the embedded model."""
