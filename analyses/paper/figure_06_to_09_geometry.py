"""Figures 6 to 9: PCA and t-SNE of the last block's activations, one figure a model."""

from saved import page, results

figures = (result.figures() for result in results("neuron-map"))
page(own.get("raw_geometry", own["geometry"]) for own in figures)
