"""TorchScript graphs. Only this package names torch's private TorchScript API.

`api` wraps that API, `graphs` walks and edits graphs, and `effects` says what a node does besides giving results.
"""

from edge_cts.reference.torchscript.api import Argument, Graph, Node, NodeBlock, Schema, Type, Value

__all__ = ["Argument", "Graph", "Node", "NodeBlock", "Schema", "Type", "Value"]
