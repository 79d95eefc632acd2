"""What `Calibrate` and `CodebookSearch` share: learning from the rows' own words, and fitting the head."""
