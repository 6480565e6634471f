"""Loading, conversion and one adapter per family. Only this package imports `transformer_lens`."""
