"""The built-in Keras models, and any Keras classifier as a function of its weights."""
