"""QNN's ops, a file for each kind: what each demands of its tensors, and what it computes.

A rule takes the op and the real values of its inputs, and gives the real values of its outputs. The interpreter
decodes and encodes quantized tensors, and holds each result against the shape that the graph declares for it.
Where the meaning of an op on some input is not established, its rule raises NotInterpretable for that input.
"""
