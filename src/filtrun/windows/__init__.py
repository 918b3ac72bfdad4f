"""Models that read a window of each channel's history."""
