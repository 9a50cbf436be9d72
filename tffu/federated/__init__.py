"""Federated algorithms, as plain TensorFlow functions over explicit state."""
