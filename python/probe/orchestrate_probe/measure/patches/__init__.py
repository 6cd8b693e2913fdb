"""What is put in the place of torch's own functions, so that the tracker hears of each call."""
