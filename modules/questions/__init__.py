"""The first stage: what to ask the model about each row."""
