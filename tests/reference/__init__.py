"""What the Python tests compare pare with, and the means to run both."""
