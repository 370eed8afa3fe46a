"""Write a model for other programs, and check what was written."""
