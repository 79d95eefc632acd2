"""The saved form of a classifier: one versioned JSON file, with a tagged section for each stage."""
