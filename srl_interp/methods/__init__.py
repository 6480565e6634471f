"""Protocols, neuron selection, matched controls and interventions."""
