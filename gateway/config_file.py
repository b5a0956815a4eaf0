"""Reads the YAML config, and turns each mistake into a message with the file, the key and the fix."""

import difflib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec.structs import replace

from detectors.errors import InputError
from gateway.config import Config, Upstream, is_loopback
from gateway.section import Section

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_HINTS = {
    "{": 'inside {...} or [...], write "${NAME}" in quotes',
    "\t": "indent with spaces, not tabs",
    "`": "remove the Markdown fence",
}


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """YAML would let a second `rules:` silently replace the first."""
        names = [key.value for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if key.value in names[:position]:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is set twice; keep one", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


# No key takes a date, and a name such as 2024-07-18 is meant as text.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def load_config(
    path: Path | None = None, *, upstream: str | None = None, host: str | None = None, port: int | None = None
) -> Config:
    """The file's config, or the defaults, with the command line's overrides. Its paths start from its folder."""
    config = _read(path) if path else Config()
    try:
        if upstream:
            config = replace(config, upstream=Upstream(base_url=upstream))
        if host or port is not None:
            config = replace(config, listen=f"{host or config.host}:{config.port if port is None else port}")
    except ValueError as error:
        raise InputError(f"the command line: {error}") from None
    return config


class Reloader:
    """Reads the config again while the gateway runs."""

    def __init__(self, path: Path | None, **overrides: Any) -> None:
        self._read = partial(load_config, path, **overrides)
        self.first = self._read()

    def load(self) -> Config:
        config = self._read()
        for name in ("listen", "audit"):
            if getattr(config, name) != getattr(self.first, name):
                raise InputError(f"`{name}` changed, which takes a restart")
        return config


@contextmanager
def naming_file(path: Path | None) -> Iterator[None]:
    """Adds the file's name to a complaint about what it says."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}" if path else str(error)) from None


def check_exposure(config: Config) -> None:
    if config.holds_key and not config.auth.client_keys and not is_loopback(config.host):
        raise InputError(
            f"`listen` is {config.listen} and the config holds an upstream key, so anyone who reaches the port could "
            "spend it. Add `auth.client_keys`, remove the key, or listen on 127.0.0.1"
        )


def _read(path: Path) -> Config:
    try:
        data = path.read_bytes()
        document = yaml.load(data, _Loader)
        config = msgspec.convert(_expand(document or {}, ""), Config, strict=False)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path after --config") from None
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a key
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: {error.problem}{_hint(str(error.problem), data)}") from None
    except yaml.YAMLError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (msgspec.ValidationError, InputError) as error:
        raise InputError(f"{path}: {_explain(str(error))}") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deep, or an anchor holds itself; write the values out") from None

    def beside(name: str) -> str:
        return name if name.startswith("builtin:") else str(path.parent / Path(name).expanduser())

    def with_ca(upstream: Any) -> Any:
        return replace(upstream, ca_file=upstream.ca_file and beside(upstream.ca_file))

    return replace(
        config,
        upstream=with_ca(config.upstream),
        routes=tuple(map(with_ca, config.routes)),
        detectors=tuple(replace(entry, path=beside(entry.path)) for entry in config.detectors),
    )


def _hint(problem: str, data: bytes) -> str:
    hints = [hint for character, hint in _HINTS.items() if repr(character) in problem]
    if not hints and "\xa0".encode() in data:
        hints = ["the file has no-break spaces, as text from a web page does; type plain spaces in their place"]
    return f" ({hints[0]})" if hints else ""


def _expand(value: Any, key: str) -> Any:
    """Fills in `${NAME}`. A key left without a value takes its default, but a client's name needs its key."""
    if isinstance(value, dict):
        is_section = not key.endswith(("_keys", "headers"))
        return {
            name: _expand(each, f"{key}.{name}".lstrip("."))
            for name, each in value.items()
            if each is not None or not is_section
        }
    if isinstance(value, list):
        return [_expand(each, f"{key}[{index}]") for index, each in enumerate(value)]
    if not isinstance(value, str):
        return value
    for name in _VARIABLE.findall(value):
        if not os.environ.get(name):
            raise InputError(f"`{key}` reads ${{{name}}}, which is not set; export it or remove the key")
    return _VARIABLE.sub(lambda variable: os.environ[variable[1]], value)


def _known_keys(section: type[Section] = Section) -> set[str]:
    return set(section.__struct_fields__).union(*map(_known_keys, section.__subclasses__()))


def _explain(message: str) -> str:
    problem, _, key = message.partition(" - at `$")
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem):
        similar = difflib.get_close_matches(unknown[1], _known_keys() - {unknown[1]}, n=1, cutoff=0.7)
        fix = (
            f"did you mean `{similar[0]}`?" if similar else "check its spelling and indentation against docs/config.md"
        )
        problem = f"unknown key `{unknown[1]}`; {fix}"
    elif problem.startswith(("Invalid enum", "Expected", "Object missing")):
        problem += "; docs/config.md lists what each key takes"
    return f"`{key.strip('.`')}`: {problem}" if key else problem
