"""For authors of plugins: the short form of `register`, templates, and checks."""
