"""One module for each peer. It does a job under a given setting and returns a timed Sample."""
