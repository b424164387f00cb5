"""`edge-cts fuzz`: random graphs, run as model files through the same pipeline as everything else."""
