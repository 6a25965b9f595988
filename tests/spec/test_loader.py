import json

import pytest

from perdure.errors import ConfigError
from perdure.spec.agent import AgentSpec
from perdure.spec.config import NOT_IN_EFFECT
from perdure.spec.gate import Gate
from perdure.spec.loader import load_config

AGENT = "agents:\n  a:\n    model: openai/gpt-4o\n"
AGENTJI = """\
version: "1"
providers:
  qwen: {api_key: "${QWEN}", base_url: "https://a.example/v1", fallback_base_url: "https://b.example/v1"}
  ollama: {api_key: "", base_url: "http://localhost:11434/v1"}
  vertex_ai: {vertex_credentials_file: sa.json}
skills: [{path: ./skills/sql}]
mcps: [{name: fs, command: npx, args: [-y, server, 8080], env: {DEBUG: 1}}]
agents:
  boss:
    model: qwen/org/qwen-max
    system_prompt: |
      Plan.
    skills: [sql]
    mcps: [fs]
    agents: [boss]
    builtins: [bash, read_file, write_file]
    max_iterations: 10
    tool_timeout: 120
    parallel_agents: false
    model_params: {temperature: 0.2, max_tokens: 100, top_p: 1e-1}
    accepted_inputs: [text, image]
    output_format: image
    inputs: [{key: brief, description: The brief.}]
    outputs: [{key: plan, description: The plan.}]
serve: {port: 9000, host: 0.0.0.0, openai_compatible: true}
studio: {stateful: true, max_turns: 20, custom_ui: ui.html}
improvement: {enabled: false, model: null, skills: []}
logs: {rotation: none, keep_days: null}
memory: {backend: local, user_id: 7, auto_remember: true, inject_limit: 5, compression: off, ltm_path: .m}
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        file = tmp_path / "perdure.yaml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(file)

    return load


@pytest.fixture
def refusal(load):
    def refusal(content):
        with pytest.raises(ConfigError) as caught:
            load(content)
        return str(caught.value)

    return refusal


def test_a_whole_agentji_file_loads_and_idle_keys_warn(load, monkeypatch, tmp_path):
    monkeypatch.setenv("QWEN", "sk-qwen")
    config = load(AGENTJI)
    assert config.providers["qwen"].api_key.get_secret_value() == "sk-qwen"
    assert config.agents["boss"].model_params == {"temperature": 0.2, "max_tokens": 100, "top_p": 0.1}
    assert (config.memory.compression, config.mcps[0].args[2], config.serve.port) == ("off", "8080", 9000)
    assert config.locate(config.skills[0].path) == tmp_path / "skills" / "sql"
    assert [warning.path for warning in config.warnings] == list(NOT_IN_EFFECT)
    assert load(AGENT).warnings == []
    assert "sk-qwen" not in repr(config)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    text = AGENT + "    system_prompt: |\n      Grüß\n      dich\n"
    assert load(text.replace("\n", "\r\n").encode(encoding)).agents == load(text).agents


def test_json_is_yaml(load):
    config = load(json.dumps({"agents": {"a": {"model": "x/y", "system_prompt": "Hi 😀"}}}))
    assert config.agents["a"].system_prompt == "Hi 😀"


def test_values_that_old_yaml_misreads_stay_as_written(load):
    config = load(AGENT + "    approvals: {on: yes}\nmcps: [{name: m, command: c, args: [12:30, 0123, 2024-02-01]}]")
    assert config.mcps[0].args == ("12:30", "0123", "2024-02-01")
    assert list(config.agents["a"].approvals) == ["on"]


def test_keywords_in_any_case_and_numbers_as_text(load):
    spec = load(AGENT + "    output_format: Image\n    model_params: {temperature: '${T_:-0.2}', seed: '7', user: '7'}")
    assert spec.agents["a"].output_format == "image"
    assert spec.agents["a"].model_params == {"temperature": 0.2, "seed": 7, "user": "7"}


def test_anchors_merges_blanks_and_lone_items(load):
    config = load(
        "x-base: &base {model: x/y, tools: one}\nskills:\nagents:\n  a:\n    <<: *base\n    model: x/z\n    mcps:\n"
    )
    assert config.agents["a"] == AgentSpec(model="x/z", tools=("one",))


def test_every_problem_is_listed_with_its_place(refusal):
    message = refusal(
        AGENT + "    max_iteration: 3\n    tool_timeout: soon\n    approvals: {pay: {role: [x]}}\nPlugins: []"
    )
    assert "agents.a.max_iteration: unknown key 'max_iteration'; did you mean 'max_iterations'?" in message
    assert "agents.a.tool_timeout: 'soon' is not a duration" in message
    assert "agents.a.approvals.pay.role: unknown key 'role'; did you mean 'roles'?" in message
    assert "did you mean 'plugins'?" in message


def bomb():
    return "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "is empty"),
        ("- a", "not a mapping"),
        ("version: 1", "agents: is required"),
        ("version: 2\n" + AGENT, "version: should be '1'"),
        (AGENT + "    model: other\n", "line 4, column 5: the key 'model' is a duplicate of the one on line 3"),
        (AGENT + "\ttools: []\n", "line 4, column 1: YAML doesn't allow a tab"),
        (AGENT + "    system_prompt: Rule: be kind\n", "line 4"),
        (AGENT + "    system_prompt: !!python/name:os.system\n", "tags are not supported"),
        (AGENT + "    tools: [${X}]\n", "quote a variable"),
        (AGENT + "---\n" + AGENT, "another document"),
        (AGENT + "    max_iterations: true\n", "should be a number"),
        (AGENT + "    approvals:\n      pay:\n", "agents.a.approvals.pay: should be true, false or a policy"),
        (AGENT + "    guards: [redact_pi]\n", "did you mean 'redact_pii'"),
        (AGENT + "    model_params: {temperature: .nan}\n", "finite numbers"),
        (AGENT + "plugins: [{pth: x.py}]", "plugins[0].pth: unknown key 'pth'; did you mean 'path'?"),
        (AGENT + "providers: {p: {apikey: x}}", "did you mean 'api_key'?"),
        ((AGENT + "    system_prompt: café").encode("latin-1"), "near line 4: it is not UTF-8"),
        ("version:\xa01\n" + AGENT, "no-break space"),
        ("```yaml\n" + AGENT, "Markdown fence"),
        ("a: &a [*a]", "inside its own anchor"),
        pytest.param(bomb(), "with its aliases expanded", id="aliases"),
        pytest.param("[" * 5000, "nested more than 50 deep", id="deep"),
        pytest.param("#" * 1_000_001, "larger than", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(refusal, content, expected):
    assert expected in refusal(content)


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"nope\.yaml: no such file"):
        load_config(tmp_path / "nope.yaml")
    with pytest.raises(ConfigError, match="Is a directory"):
        load_config(tmp_path)


def test_variables_expand_after_parsing(load, monkeypatch):
    monkeypatch.setenv("WORDS", "x\nagents: ${OTHER}")
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.setenv("GATE", "false")
    spec = load(
        AGENT + "    system_prompt: ${WORDS}|${EMPTY:-d}|${NOPE:-${GATE}}|$${NOPE}|$5\n"
        "    max_iterations: ${NOPE:-7}\n    approvals:\n      pay: ${GATE}\n# ${IN_A_COMMENT}"
    ).agents["a"]
    assert spec.system_prompt == "x\nagents: ${OTHER}|d|false|${NOPE}|$5"
    assert (spec.max_iterations, spec.approvals) == (7, {})


def test_an_unset_variable_is_an_error_except_for_a_key(load, refusal):
    assert "agents.a.system_prompt: the environment variable NOPE is not set" in refusal(
        AGENT + "    system_prompt: ${NOPE}"
    )
    (warning,) = load(AGENT + "providers: {p: {api_key: '${NOPE}'}}").warnings
    assert warning.path == "providers.p.api_key" and "NOPE" in warning.message


@pytest.mark.parametrize(
    "rest",
    [
        "    model_params: {api_key: sk-hunter22}",
        "    model_params: {extra_headers: {Authorization: Bearer sk-hunter22}}",
        "    model_params: {api_base: 'https://me:sk-hunter22@host/v1'}",
        "    tool_timeout: ${SECRET}",
        "providers: {p: {api_key: [sk-hunter22]}}",
        'providers: {p: {api_key: "sk-hunter22}}',
        "providers:\n  p:\n    api_key: *sk-hunter22",
        "providers: {p: {api_key:sk-hunter22}}",
        "providers: {p: {sk-hunter22-0123456789abcdefghijklmnopqrstuv}}",
    ],
)
def test_a_refusal_never_shows_a_secret(refusal, monkeypatch, rest):
    monkeypatch.setenv("SECRET", "sk-hunter22")
    assert "hunter22" not in refusal(AGENT + rest)


def test_approvals_take_switches_policies_and_a_list():
    spec = AgentSpec(approvals={"a": True, "b": False, "c": {"quorum": 2}, "d": {}})
    assert spec.approvals == {"a": Gate(), "c": Gate(quorum=2), "d": Gate()}
    assert spec.ungated == ("b",)
    assert AgentSpec.model_validate(spec.model_dump(mode="json", exclude_defaults=True)).approvals == spec.approvals
    assert AgentSpec(approvals=["a"]).approvals == {"a": Gate()}


def test_a_key_with_nothing_after_it_is_left_out_in_every_section(tmp_path):
    (file := tmp_path / "perdure.yaml").write_text(
        "providers:\n  acme:\n    prices:\n    timeout:\n"
        "sandbox:\n  env: LANG\n  max_memory:\n"
        "mcps:\n  - name: time\n    command: python\n    env:\n"
        "agents:\n  main:\n    model: openai/gpt-4o\n    tools:\n"
    )
    config = load_config(file)
    assert (config.providers["acme"].prices, config.providers["acme"].timeout, config.mcps[0].env) == ({}, 600, {})
    assert (config.sandbox.env, config.sandbox.max_memory) == (("LANG",), 2 * 1024**3)
