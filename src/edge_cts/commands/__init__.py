"""One module for each command. They import torch late, so that those that need none start quickly."""
