"""Measures pare against its peers. Every target is a ratio taken within one run."""
