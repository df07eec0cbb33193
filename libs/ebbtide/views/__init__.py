"""SQL views of the lifecycle facts."""
