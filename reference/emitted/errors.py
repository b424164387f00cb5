"""The three ways in which a lowering or a graph is turned down."""


class Refused(Exception):
    """A lowering does not take this program. The message names the node and gives the reason."""


class InvalidGraph(Exception):
    """The graph breaks a rule of its library, so whatever a device makes of it is luck."""


class NotInterpretable(Exception):
    """The graph may be sound, but uses an op or encoding that the interpreter lacks."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise InvalidGraph(complaint)
