"""For authors of plugins: templates, contract checks, and finding out which installed plugins cannot be imported."""
