"""Declaring and finding plugins. Only `functions` imports torch."""
