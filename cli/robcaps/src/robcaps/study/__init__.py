"""Studies: a grid of models, data and attacks, described once and run to a folder of results."""
