"""Plotly figures and the HTML report, drawn from tables."""
