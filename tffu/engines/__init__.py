"""Running the algorithms: as TFF iterative processes in tffu's own context, or directly."""
