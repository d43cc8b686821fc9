"""YAML files that users write (tasks and configs), validated with pydantic."""

import difflib
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from .errors import TrialwiseError, bullets, listing, reading

MAX_BYTES = 2_000_000
MAX_VALUES = 500_000
MAX_DEPTH = 20
#: An alias of a long text counts as one value for each so many characters.
_TEXT_PER_VALUE = 100
_EXCESS = f"it holds over {MAX_VALUES:,} values or nests deeper than {MAX_DEPTH} levels"


class Model(BaseModel):
    """A section of a document. Keys match in any letter case, and unknown ones are refused."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        known = {}
        for key, item in value.items():
            name = str(key).strip().lower().replace("-", "_").replace(" ", "_")
            if name not in cls.model_fields and cls.model_config["extra"] == "forbid":
                close = difflib.get_close_matches(name, cls.model_fields, n=1)
                hint = f"did you mean '{close[0]}'?" if close else f"use {listing(cls.model_fields)}"
                raise ValueError(f"unknown key '{key}'; {hint}")
            if item is not None:
                known[name] = item
        return known


M = TypeVar("M", bound=BaseModel)


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for pydantic to type: YAML would turn subject 010 into 8 and 'no' into False."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise ValueError(f"'{key.value}' is given twice, on line {key.start_mark.line + 1}")
            seen.add(key.value)
        return node


def _refuse_excess(content: bytes) -> None:
    """Count values with aliases expanded, before anything is built from them."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    total = 0
    for event in yaml.parse(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // _TEXT_PER_VALUE
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        if total > MAX_VALUES or len(opened) > MAX_DEPTH:
            raise ValueError(_EXCESS)


def read_yaml(path: Path) -> Any:
    with reading(path, "YAML"):
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES:,} bytes")
        content = path.read_bytes()
        try:
            _refuse_excess(content)
        except yaml.scanner.ScannerError as error:
            # libyaml looks ahead, and so may reach its own limit first.
            if "nesting depth" in str(error):
                raise ValueError(_EXCESS) from None
            raise
        return yaml.load(content, _TextLoader) or {}


def validate(model: type[M], content: Any, origin: object) -> M:
    """Build `model` from `content`, listing every problem in one message."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            where = ".".join(map(str, problem["loc"]))
            message = problem["msg"].removeprefix("Value error, ")
            problems.append(f"{where}: {message}" if where else message)
        raise TrialwiseError(bullets(f"{origin}: correct the following.", problems)) from None
