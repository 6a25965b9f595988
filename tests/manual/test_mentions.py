"""A name that any page mentions in passing exists."""

import dataclasses
import importlib
import re
from functools import cache
from typing import get_args

import perdure
from perdure.runs import audit
from perdure.testing import ScriptedModel
from tests.compatibility import surfaces
from tests.manual import product
from tests.manual.pages import PAGES, doc, spans
from tests.support.environment import REPOSITORY

ABOUT_OTHER_PROJECTS = {"docs/start/comparison.md", "docs/start/migrating.md"}
FILE_ENDINGS = {"py", "yaml", "yml", "md", "json", "jsonl", "js", "db", "txt"}
NOT_OURS = {
    "run_stream",  # Pydantic AI's
    *("list_namespaces", "handle_tool_errors"),  # LangGraph's
    *("EventSource", "HttpOnly", "SameSite"),  # browsers'
    *("pg_dump", "max_connections", "synchronous_commit", "min_over_time"),  # Postgres's and Prometheus's
    *("pg_basebackup", "pg_upgrade"),  # Postgres's programs
    *("num_ctx", "ollama_chat", "n_messages", "tool_type"),  # Ollama's, litellm's and agentji's
}


def mentions(pattern, *, in_blocks=False, pages=PAGES):
    """Each match in the manual's inline code, with its page."""
    found = []
    for page in pages:
        texts = spans(page.prose) + (page.code("sh") + page.code("js") if in_blocks else [])
        found += [(str(page), match) for text in texts for match in re.findall(pattern, text)]
    assert found, f"nothing matches {pattern}"
    return found


@cache
def words_in(*patterns):
    paths = [path for pattern in patterns for path in REPOSITORY.glob(pattern) if path.parent.name != "manual"]
    return {word for path in paths for word in re.findall(r"\w+", path.read_text(encoding="utf-8"))}


def test_settings():
    real = {*surfaces.settings(), *(word for word in words_in("tests/**/*.py") if word.startswith("PERDURE_TEST_"))}
    assert [each for each in mentions(r"PERDURE_[A-Z_]+", in_blocks=True) if each[1] not in real] == []


def test_routes():
    def exists(method, path):
        given = path.rstrip("/.").split("/")
        for real_method, real in product.routes():
            parts = real.split("/")
            if parts[-1] == "{path}":
                parts += ["{more}"] * (len(given) - len(parts))
            fits = all(part.startswith("{") or part == word for part, word in zip(parts, given, strict=False))
            # With no method, it may be a prefix such as /v1/operator.
            if fits and ((method, len(given)) == (real_method, len(parts)) if method else len(given) <= len(parts)):
                return True
        return False

    # A URL with a host that is not this machine is a provider's.
    pattern = r"(?:\b(GET|POST|PUT|PATCH|DELETE) |^|[\s\"}]|:8000)(/v1/[\w/{}$.-]*)"
    assert [(page, route) for page, route in mentions(pattern, in_blocks=True) if not exists(*route)] == []


def test_commands():
    def exists(words):
        command = product.root_command()
        while hasattr(command, "commands") and words and re.fullmatch(r"[a-z][a-z-]*", words[0]):
            if not (command := command.commands.get(words.pop(0))):
                return False
        known = {"--help", *(spelling for option in product.options_of(command) for spelling in option)}
        return set(re.findall(r"--[a-z-]+", " ".join(words))) <= known

    assert [each for each in mentions(r"^perdure (.*)") if not exists(each[1].split())] == []


def test_flags():
    commands = [product.root_command(), *product.commands().values()]
    real = {"--help", *(spelling for each in commands for option in product.options_of(each) for spelling in option)}
    harnesses = [*REPOSITORY.glob("benchmarks/**/*.py"), *REPOSITORY.glob("tests/chaos/__main__.py")]
    harnesses.append(REPOSITORY / "tests" / "conftest.py")
    real.update(*(re.findall(r'"(--[a-z-]+)"', path.read_text(encoding="utf-8")) for path in harnesses))
    ours = [page for page in PAGES if str(page) not in ABOUT_OTHER_PROJECTS]
    assert [each for each in mentions(r"^--[a-z-]+", pages=ours) if each[1] not in real] == []


def test_make_targets():
    targets = re.findall(r"^([a-z-]+):", (REPOSITORY / "Makefile").read_text(encoding="utf-8"), re.MULTILINE)
    assert [each for each in mentions(r"(?m)^make (?:-s )?([a-z-]+)", in_blocks=True) if each[1] not in targets] == []


def test_paths_in_the_repository():
    paths = mentions(r"^(?:app|tests|examples|scripts|benchmarks|deploy)/[\w./-]*$")
    assert [each for each in paths if not (REPOSITORY / each[1]).exists()] == []


def test_event_types_config_paths_and_attributes():
    """They look alike: `memory.recalled`, `memory.model`, `run.waiting`, `run.output`."""
    real = {*surfaces.event_types(), "webhook.test", "run.waiting_for"}  # the last is in an OpenAI reply
    real |= set(get_args(audit.EntryType))
    for path, section in product.config_sections().items():
        real |= {f"{path.removeprefix('agents.')}.{key}" for key in section.model_fields}
    agent, context_fields = perdure.Agent(ScriptedModel()), dataclasses.fields(perdure.ToolContext)
    attributes = {
        "run": [*perdure.Run.model_fields, *dir(perdure.Run)],
        "event": perdure.Event.model_fields,
        "model": dir(ScriptedModel()),
        "agent": dir(agent),
        "Agent": dir(agent),
        "ctx": [*(field.name for field in context_fields), *dir(perdure.ToolContext)],
    }
    real |= {f"{owner}.{name}" for owner, names in attributes.items() for name in names}
    owners = {name.partition(".")[0] for name in real} - {"builtins"}  # which is also a plugin's id
    dotted = [(page, ".".join(parts)) for page, parts in mentions(r"^(\w+)\.(\w+)") if parts[0] in owners]
    assert [each for each in dotted if each[1] not in real and each[1].split(".")[1] not in FILE_ENDINGS] == []


def test_names_in_the_package():
    def exists(name):
        if name.rpartition(".")[2] in FILE_ENDINGS or any(f'"{name}"' in source for source in product.sources()):
            return True  # a file, a span's attribute or an entry point's group
        try:
            return bool(importlib.import_module(name))
        except ModuleNotFoundError:
            owner, _, attribute = name.rpartition(".")
            return hasattr(importlib.import_module(owner), attribute)

    in_a_browser = {"perdure.me"}
    assert [
        each for each in mentions(r"^perdure(?:\.\w+)+") if each[1] not in in_a_browser and not exists(each[1])
    ] == []


def test_any_other_identifier():
    """A net for the rest: a snake_case or CamelCase name is somewhere in the code, or in the page's own examples."""
    real = words_in("app/**/*.py", "plugins/**/*.py", "benchmarks/**/*.py", "tests/chaos/**/*.py", "examples/*/*.ts")
    real |= NOT_OURS | words_in("deploy/prometheus/*.yml")
    real |= {word.removeprefix("perdure_") for word in real} | {f"perdure_{word}" for word in real}
    real |= {f"{word}_total" for word in real}  # Prometheus adds that to a counter's name
    ours = [page for page in PAGES if str(page) not in ABOUT_OTHER_PROJECTS]
    examples = {str(page): set(re.findall(r"\w+", "".join(block.code for block in page.blocks))) for page in ours}
    found = mentions(r"^([a-z]+(?:_[a-z]+)+|(?:[A-Z][a-z]+){2,})(?:$|[(=:])", pages=ours)
    assert [(page, name) for page, name in found if name not in real and name not in examples[page]] == []


def test_what_other_projects_names_are_mapped_to():
    rows = doc("migrating").rows("agentji|regnexe|agentix")
    named = {word for _, ours in rows for span in spans(ours) for word in re.findall(r"\b[A-Za-z]\w+", span)}
    assert len(named) > 50 and named - words_in("app/**/*.py") == set()
