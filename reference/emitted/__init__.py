"""What the graphs that are emitted for XNNPACK and for QNN have in common: their form, and the mathematics."""
