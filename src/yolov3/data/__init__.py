"""Labelled pictures, read from the layouts that people have."""
