"""Multilayer perceptrons: the model, its files, and its forms for each machine."""
