"""The last stage: from evidence to a label, a confidence and whether a person should look."""
