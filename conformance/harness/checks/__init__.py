"""The contract for checks. A check holds one implementation of a pass or lowering to one rule, on one case.

`rules` is how a test states its rule and its rows, `context` is what its body works with, and `running` runs it.
"""
