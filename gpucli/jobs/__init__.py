"""A job from its inputs to its results, one input at a time or in batches."""
