"""The references of passes that write notes, or change only the form of a graph.

Each takes the `Listing` that the pass got and the one that it left, and gives a sentence for each violation. That the
results are kept is asked of every pass, and is not repeated here.
"""
