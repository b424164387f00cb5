"""The parts of reading a Hugging Face model: its files, its inputs and its outputs."""
