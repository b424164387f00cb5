"""The cases of test_partitioner.py."""
