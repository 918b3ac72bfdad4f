"""Reproducing the paper: the numbers of each figure, and the run that writes them."""
