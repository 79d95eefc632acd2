"""What users ship: the classifier, its prompt, reading its answer, its saved form, and running it over rows."""
