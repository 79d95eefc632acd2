"""What the steps of `CodebookSearch` draft, and the judge of whether a draft pays."""
