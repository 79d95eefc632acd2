"""The second stage: what is known of a row, from the model's reply and from the row's own words."""
