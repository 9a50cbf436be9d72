"""A run, and the folder that it is saved in."""
