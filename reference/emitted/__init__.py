"""What the graphs of all delegates have in common: their form, the mathematics, and the interpreter."""
