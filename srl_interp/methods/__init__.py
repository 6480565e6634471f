"""The steps that studies share: samples, experiments, contrasts and decompositions."""
