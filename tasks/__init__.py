"""Label sets, files, splits, metrics and public data sets. Nothing here knows a model."""
