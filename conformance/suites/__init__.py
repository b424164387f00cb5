"""The cases of the checks. Each subject's rule is in its test_<subject>.py."""

# Each puts a vendor's implementation in the real one's place. They stand here so that --help needs no torch.
OPTIONS = (
    "--const-prop",
    "--partitioner",
    "--index-put",
    "--glow-fuser",
    "--dtype-propagation",
    "--transforms",
    "--lowering",
)
