pytest_plugins = ["edge_cts.conformance.plugin"]
