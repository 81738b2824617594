"""Declaring and finding plugins. Nothing here imports torch."""
