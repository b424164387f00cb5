"""What the command line says of a model, beside its name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Given:
    program: str | None = None  # a .pte, which is judged in place of one that the suite lowers
    weights: tuple[str, ...] = ()  # its .ptd files
    data: str | None = None
    max_loss: float | None = None
    imports: tuple[str, ...] = ()  # modules or shared libraries that define the model's custom operators

    def words(self) -> list[str]:
        """The options that say so."""
        options = [
            ("--program", self.program),
            *(("--weights", path) for path in self.weights),
            ("--data", self.data),
            ("--max-loss", self.max_loss),
            *(("--import", name) for name in self.imports),
        ]
        return [word for option, value in options if value is not None for word in (option, str(value))]
