"""numba-nn chat."""

import io
import sys
from argparse import Namespace
from contextlib import suppress

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.parser import Parser
from numba_nn.transformer import command_options
from numba_nn.transformer.chat import MAX_REPLY_TOKENS, Conversation
from numba_nn.transformer.model import DEFAULT_LLAMA

NAME = "chat"
HELP = """Talk to a language model.

Each line of stdin is a message, and the reply goes to stdout as it comes. The line /clear starts a new conversation.
In a terminal, Ctrl-C stops a reply and Ctrl-D ends the program."""
EXAMPLES = ["", '--model Qwen/Qwen3-0.6B --no-thinking --system "Answer in one sentence."']

_CLEAR = "/clear"


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("--system", metavar="TEXT", help="instructions for the model (default: its template's)")
    command_options.add_model_flags(parser, DEFAULT_LLAMA)
    add("--max-tokens", type=int, metavar="N", help=f"the most tokens of a reply (default: {MAX_REPLY_TOKENS})")
    add("--temperature", type=float, metavar="T", help="0 takes the likeliest token (default: as the checkpoint says)")
    command_options.add_sampling_flags(parser, "the checkpoint's, else ")
    add("--no-thinking", action="store_true", help="set enable_thinking to false in the chat template")


def run(options: Namespace) -> bool:
    model = command_options.loaded_model(options)
    keywords = command_options.sampling_options(options)
    if options.no_thinking:
        keywords["enable_thinking"] = False
    conversation = model.conversation(options.system, **keywords)
    command_options.compile_decoding(model)
    is_terminal = sys.stdin.isatty()
    if is_terminal:
        with suppress(ImportError):  # Windows has none, and edits lines without it
            import readline  # noqa: F401
        print(f"{options.model} on {model.device.model}", file=sys.stderr)
        print(f"To leave, press Ctrl-D. Ctrl-C stops a reply, and {_CLEAR} starts afresh.", file=sys.stderr)
    elif isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", newline=None)

    opening = list(conversation.messages)
    while (line := _next_line(is_terminal)) is not None:
        if line == _CLEAR:
            conversation.messages = opening
        elif line:
            _answer(conversation, line, is_terminal)
    return True


def _next_line(is_terminal: bool) -> str | None:
    try:
        return input("> " if is_terminal and sys.stdout.isatty() else "").strip()
    except UnicodeDecodeError as error:
        raise InputError(f"stdin is not {error.encoding} text") from None
    except EOFError:
        if is_terminal:
            print(file=sys.stderr)
        return None


def _answer(conversation: Conversation, line: str, is_terminal: bool) -> None:
    """In a terminal, the conversation outlives Ctrl-C and a message that is refused."""
    try:
        for piece in conversation.stream(line):
            print(piece, end="", flush=True)
    except (InputError, KeyboardInterrupt) as error:
        if not is_terminal:
            raise
        if isinstance(error, InputError):
            print(f"{error}. {_CLEAR} starts afresh.", end="", file=sys.stderr, flush=True)
    print(flush=True)
