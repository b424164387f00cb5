"""The part of an inspector that knows the passes."""


class PassInspector:
    pass
