"""Reads the TOML files that people write, and says of a mistake which file and key it is in, and what to write."""

import difflib
import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, StringConstraints, ValidationError

SIZE_LIMIT = 8 * 2**20
_Model = TypeVar("_Model", bound=BaseModel)
_SHOWN_LENGTH = 80
# By the start of pydantic's name for the problem.
_WANTED = {
    "string_type": 'must be text in quotes, such as "1.0"',
    "bool_": "must be true or false",
    "int_": "must be a whole number",
    "date_": "must be a date, written year first as in 2030-12-31",
    "dict_type": 'must be a table, such as { name = "value" }',
    "model_type": "must be a table of keys",
}
# By what the line looks like. The first that fits is the likeliest cause.
_SYNTAX_ADVICE = {
    "\r": "its lines end in a carriage return alone; save it with LF or CRLF",
    "^```": "remove the Markdown fence",
    "[\u2018\u2019\u201c\u201d]": 'use straight quotes ("), not typographic ones',
    "[\u00a0\u200b\ufeff]": "the line holds an invisible character, such as a no-break space; type it again",
    r'"[^"]*\\': "put text with a backslash in single quotes",
    r"^\s*[\w-]+\s*:": "write key = value, with = in place of the colon",
    r"=\s*(True|False)\b": "write true and false in lower case",
    r"=\s*\d+[-/.]\d+[-/.]\d+\s*(#|$)": 'write a date as 2030-12-31, and a version in quotes as "1.2.3"',
    r"=\s*\[?\s*[^\s\"'\[{]": "put text in quotes",
}
# A key of four parts or more. No file of ours has one, and tomllib's memory grows with the square of their number.
_DEEP_KEY = re.compile(
    rb"""(?mx) ^ (?:\xef\xbb\xbf)? [\ \t\[]*+
    (?: (?: [\w-]++ | "(?:[^"\\\n]|\\.)*+" | '[^'\n]*+' ) [\ \t]*+ (?: \.[\ \t]*+ | (?=[=\]]) ) ){4,}+ [=\]]"""
)


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{repeated[0]} is listed twice; keep one")
    return names


def matching(pattern: str, wanted: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"must be {wanted}, not {text[:_SHOWN_LENGTH]!r}")
        return text

    return AfterValidator(check)


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Names = Annotated[tuple[Text, ...], AfterValidator(_distinct)]
LowerNames = Annotated[tuple[Annotated[Text, AfterValidator(str.lower)], ...], AfterValidator(_distinct)]


class BadFile(Exception):
    """The message starts with the file's name."""


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(SIZE_LIMIT + 1)
    except OSError as error:
        raise BadFile(f"{path}: {error.strerror}") from error
    if len(content) > SIZE_LIMIT:
        raise BadFile(f"{path}: the file may not exceed {SIZE_LIMIT // 2**20} MB")
    return content


def refuse_if_costly(name: object, content: bytes, size_limit: int) -> None:
    """For a file that may come in someone else's certificate."""
    if len(content) > size_limit:
        raise BadFile(f"{name} is too large: the limit is {size_limit // 1024} KB")
    if deep := _DEEP_KEY.search(content):
        raise BadFile(f"{name}: unknown key {deep[0][:40].decode(errors='replace').strip()}")


def parse(name: object, content: bytes, model: type[_Model], newest_format: int) -> _Model:
    try:
        text = content.decode("utf-8-sig")
        table = tomllib.loads(text)
    except UnicodeDecodeError as error:
        raise BadFile(f"{name}: it is not UTF-8 text, which TOML requires; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise BadFile(f"{name}: bad TOML: {error}{_syntax_advice(str(error), text)}") from error
    except (RecursionError, ValueError) as error:
        raise BadFile(f"{name}: bad TOML: a value is too long, or nested too deeply") from error
    if isinstance(version := table.get("format"), int) and version > newest_format:
        raise BadFile(f"{name}: it has format {version}, and this edge-cts reads up to {newest_format}; upgrade")
    try:
        return model.model_validate(table)
    except ValidationError as error:
        raise BadFile(f"{name}: {_explain(error, model)}") from error


def suggestion(word: str, known: Iterable[str]) -> str:
    choices = list(known)
    close = difflib.get_close_matches(word.lower(), choices, n=2, cutoff=0.7)
    return f"did you mean {' or '.join(close)}?" if close else f"known are {', '.join(choices)}"


def _syntax_advice(message: str, text: str) -> str:
    place = re.search(r"at line (\d+)", message)
    line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
    shown = line.strip()[:_SHOWN_LENGTH]
    if re.search("overwrite|twice", message):
        advice = "it is given twice; keep one, or start each entry with a heading in double brackets"
    else:
        fitting = (advice for pattern, advice in _SYNTAX_ADVICE.items() if re.search(pattern, shown))
        advice = next(fitting, "look for a missing quote, comma or bracket on that line or the one before")
    return f" in {shown!r}; {advice}"


def _explain(error: ValidationError, model: type[BaseModel]) -> str:
    # A misspelt key also leaves the right one missing; the misspelling is the cause.
    problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    steps, kind = problem["loc"], problem["type"]
    where = " ".join(str(step + 1) if isinstance(step, int) else step for step in steps if step != "[key]")
    if kind == "extra_forbidden":
        advice = f"unknown key; {_other_key(steps, model)}"
    elif kind == "missing":
        example = (_model_at(model, steps[:-1]) or model).model_fields[str(steps[-1])].examples
        advice = "the key is missing; add it" + (" above any [heading]" if len(steps) == 1 else "")
        advice += f", as in {steps[-1]} = {example[0]}" if example else ""
    elif kind in ("tuple_type", "list_type"):
        advice = "must be a list, " + (f"written [[{where}]]" if _model_at(model, steps) else 'such as ["a", "b"]')
    elif kind in ("too_short", "string_too_short"):
        advice = "may not be empty"
    elif kind == "value_error":
        advice = str(problem["ctx"]["error"])
    else:
        general = f"{problem['msg'][0].lower()}{problem['msg'][1:]}"
        wanted = next((text for start, text in _WANTED.items() if kind.startswith(start)), general)
        advice = f"{wanted}, not {repr(problem['input'])[:_SHOWN_LENGTH]}"
    return f"{where}: {advice}" if where else advice


def _other_key(steps: Sequence[int | str], model: type[BaseModel]) -> str:
    key, holder = str(steps[-1]), _model_at(model, steps[:-1]) or model
    if key in model.model_fields:
        return f"it belongs at the top of the file, above the first [[{steps[0]}]]"
    for name in holder.model_fields:
        if (entry := _model_at(holder, [name])) and key in entry.model_fields:
            return f"it belongs below a [[{name}]] heading"
    return suggestion(key, holder.model_fields)


def _model_at(model: type[BaseModel], steps: Sequence[int | str]) -> type[BaseModel] | None:
    """The model of the entries that these keys lead to, if they lead to any."""
    for step in steps:
        if isinstance(step, str):
            field = model.model_fields.get(step)
            held: Any = next(iter(get_args(field.annotation)), None) if field else None
            if not (isinstance(held, type) and issubclass(held, BaseModel)):
                return None
            model = held
    return model
