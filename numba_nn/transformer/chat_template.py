"""A checkpoint's chat templates, which turn messages into the text that it was trained to continue.

A template is code from a stranger, so it runs in Jinja's immutable sandbox and sees only plain data.
"""

import json
from collections.abc import Mapping
from datetime import datetime
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from numba_fem.runtime.errors import InputError, first_line
from numba_fem.runtime.files.text import text_of
from numba_nn.opening import library, listing, opened, raise_if_out_of_memory, settings_in

DEFAULT_FILE = "chat_template.jinja"
NAMED_FILES = "additional_chat_templates/*.jinja"

Message = Mapping[str, Any]

_OPTIONS = (
    "chat has max_tokens, temperature (0 turns sampling off), top_k, top_p, repetition_penalty, seed, stop, stream, "
    'as_tokens and chat_template. Instructions go in a first message with the role "system"'
)
_PARTS = 'has a list of parts as its "content": pass a string'


class _Template(NamedTuple):
    compiled: Any
    variables: frozenset[str]  # the names that it mentions


class ChatTemplates:
    """The templates of a folder. They are parsed when they are used, so a faulty one does not hinder `generate`."""

    def __init__(self, folder: Path, configured: Any, special_tokens: dict[str, str]) -> None:
        """`configured` is the chat_template of tokenizer_config.json, which files of their own replace."""
        files = {"default": folder / DEFAULT_FILE} | {file.stem: file for file in folder.glob(NAMED_FILES)}
        self._folder = folder
        self._stored = {name: _text_in(file) for name, file in files.items() if file.exists()} or configured
        self._special_tokens = special_tokens

    def render(self, messages: Any, keywords: dict[str, Any]) -> str:
        """Returns the text of a conversation. The `keywords` are the template's variables, or choose the template."""
        template = self.chosen(keywords)
        given = {"messages": checked_messages(messages), **keywords}
        try:
            data = json.loads(json.dumps(given))
        except (TypeError, ValueError) as error:
            raise InputError(f"messages, tools and a template's keywords must be JSON data: {error}") from None
        variables = {"add_generation_prompt": True, "tools": None, "documents": None} | self._special_tokens | data
        in_parts = {index: one for index, one in enumerate(data["messages"]) if _has_parts(one)}
        try:
            text = str(template.compiled.render(variables))
        except Exception as error:  # a template can raise any kind
            raise_if_out_of_memory(error)
            hint = f". Message {min(in_parts)} {_PARTS}" if in_parts else ""
            raise InputError(f"the chat template failed on these messages: {first_line(error)}{hint}") from None
        if misread := [index for index, message in in_parts.items() if _is_misread(message, text)]:
            raise InputError(f"the chat template takes only text, but message {misread[0]} {_PARTS}")
        return text

    def chosen(self, keywords: dict[str, Any]) -> _Template:
        """Refuses a keyword that the template never reads, since it would have no effect."""
        template = _compiled(self._source(keywords))
        known = template.variables | {"chat_template", "add_generation_prompt"}
        if unread := [name for name, value in keywords.items() if value is not None and name not in known]:
            raise InputError(
                f"{unread[0]} is not an option, and the chat template has no variable of that name. {_OPTIONS}"
            )
        return template

    def _source(self, keywords: dict[str, Any]) -> str:
        wanted = keywords.get("chat_template")
        if not isinstance(wanted, str | None):
            raise InputError(f"chat_template must be a template's name or its text, not {type(wanted).__name__}")
        if wanted and "{" in wanted:
            return wanted
        sources = self._sources()
        if not sources:
            raise InputError(
                f"the model has no chat template: {self._folder} has no {DEFAULT_FILE}, and no chat_template in "
                "tokenizer_config.json. Load a model that was tuned to follow instructions, or use generate"
            )
        has_tools = keywords.get("tools") is not None and "tool_use" in sources
        name = wanted or ("tool_use" if has_tools else "default")
        if name not in sources:
            raise InputError(f"no chat template is named {name!r}; chat_template may be {listing(sorted(sources))}")
        return sources[name]

    def _sources(self) -> dict[str, str]:
        """tokenizer_config.json has one template, or a list of them with their names."""
        stored = self._stored or {}
        if isinstance(stored, str):
            return {"default": stored}
        if isinstance(stored, list) and all(isinstance(entry, dict) for entry in stored):
            stored = {str(entry.get("name")): entry.get("template") for entry in stored}
        if not (isinstance(stored, dict) and all(isinstance(source, str) for source in stored.values())):
            raise InputError(
                f"cannot use {self._folder / 'tokenizer_config.json'}: its chat_template must be a string, "
                "or a list of objects with a name and a template"
            )
        return stored


def checked_messages(messages: Any) -> list[Message]:
    """A string is one message of the user's. An entry that is None counts as left out."""
    if isinstance(messages, str):
        return [{"role": "user", "content": messages}]
    if not (isinstance(messages, list | tuple) and messages):
        raise InputError(f"messages must be a string, or a list of one or more dicts, not {messages!r:.60}")
    for index, message in enumerate(messages):
        if not (isinstance(message, Mapping) and isinstance(message.get("role"), str)):
            raise InputError(f'message {index} must be a dict with a "role" and a "content", not {message!r:.60}')
        if message.get("content") is None and not message.get("tool_calls"):
            raise InputError(f'message {index} has no "content"')
    return [{key: value for key, value in message.items() if value is not None} for message in messages]


def _has_parts(message: Message) -> bool:
    """Parts are like {"type": "text", "text": "Hi"}. A tool's result may be any list."""
    content = message.get("content")
    return isinstance(content, list) and bool(content) and message["role"] in ("system", "user", "assistant")


def _is_misread(message: Message, text: str) -> bool:
    """A template that expects a string may print the list as Python does, or leave it out."""
    parts = message["content"]
    said = [str(part.get("text", "")).strip() for part in parts if isinstance(part, dict)]
    return str(parts) in text or (message["role"] == "user" and not all(words in text for words in said))


def _text_in(path: Path) -> str:
    if not path.stat().st_size:
        return ""
    with opened(path) as file:
        return text_of(settings_in(file))


@lru_cache(16)
def _compiled(source: str) -> _Template:
    jinja = library("jinja2")
    environment = _environment()
    try:
        tree = environment.parse(source)
        variables = frozenset(node.name for node in tree.find_all(jinja.nodes.Name))
        compiled = environment.from_string(tree)
    except jinja.TemplateSyntaxError as error:
        raise InputError(f"the chat template has an error on line {error.lineno}: {error.message}") from None
    if "messages" not in variables:
        raise InputError("the chat template never reads its messages")
    return _Template(compiled=compiled, variables=variables)


@cache
def _environment() -> Any:
    """Has what templates are written against: the settings, tags and functions that transformers gives them."""
    extension: Any = library("jinja2.ext").Extension
    nodes = library("jinja2.nodes")

    class GenerationBlocks(extension):
        """{% generation %} marks the assistant's words for training. Here they are plain text."""

        tags = frozenset({"generation"})

        def parse(self, parser: Any) -> Any:
            parser.stream.skip()
            return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))

    environment = library("jinja2.sandbox").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", GenerationBlocks]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))
    return environment


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own filter sorts the keys and escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _refuse(reason: Any) -> NoReturn:
    raise InputError(str(reason))
