"""One speed-up in each file. A subclass of `Switch` in a file of this folder needs no further mention."""
