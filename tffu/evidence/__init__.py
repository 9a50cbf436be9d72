"""Evidence of forgetting: attacks, the distance to retraining, and a verdict."""
