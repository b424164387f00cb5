"""What is tested: one adapter a backend."""
