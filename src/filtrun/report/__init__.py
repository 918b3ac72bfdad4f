"""An audit's results: the figures, their wording, the plots and the page."""
