"""The verbs: train, forget, audit, privatize, predict, export and inspect."""
