"""The parts of backend_mutants.py. They are a package, since the backend's server must import some of them."""
