"""The part of an inspector that knows the builders."""


class BuilderInspector:
    pass
