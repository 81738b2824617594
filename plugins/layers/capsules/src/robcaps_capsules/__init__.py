"""What capsule models and routing rules share."""
