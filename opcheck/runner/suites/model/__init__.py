"""A real model as a suite: the whole of it, its stages, and its nodes with their real activations."""
