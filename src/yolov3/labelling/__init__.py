"""The labelling loop: pre-label photos, pick those that are worth labelling, and find mistakes in labels."""
