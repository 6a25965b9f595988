"""The vendors known by name: where each is served, and which variables hold its key."""

from dataclasses import dataclass
from enum import StrEnum

OPENAI_COMPATIBLE = "custom_openai"
"""litellm's plain chat-completions route. Its `openai` route would take a model's name for one of OpenAI's own."""


class Vendor(StrEnum):
    """`Vendor.DEEPSEEK.model("deepseek-chat")` is the name `deepseek/deepseek-chat`."""

    ALIYUN = "aliyun"
    DEEPSEEK = "deepseek"
    DOUBAO = "doubao"
    HUNYUAN = "hunyuan"
    LINGYI = "lingyi"
    MINIMAX = "minimax"
    MOONSHOT = "moonshot"
    OLLAMA = "ollama"
    OPENAI = "openai"
    QIANFAN = "qianfan"
    STEPFUN = "stepfun"
    ZHIPU = "zhipu"

    def model(self, name: str) -> str:
        return f"{self}/{name}"


@dataclass(frozen=True, slots=True)
class Service:
    api: str
    """The litellm route that speaks to it."""
    base_url: str | None = None
    key_variables: tuple[str, ...] = ()
    """If there are none, litellm finds whatever credentials are needed."""
    listed_as: str | None = None
    """Its name in litellm's price list."""


def _compatible(base_url: str, *key_variables: str, listed_as: str | None = None) -> Service:
    return Service(OPENAI_COMPATIBLE, base_url, key_variables, listed_as)


def native(api: str, *key_variables: str) -> Service:
    return Service(api, None, key_variables, api)


ALIASES = {"qwen": "aliyun"}

SERVICES: dict[str, Service] = {
    Vendor.ALIYUN: _compatible(
        "https://dashscope.aliyuncs.com/compatible-mode/v1", "ALIYUN_KEY", "DASHSCOPE_API_KEY", listed_as="dashscope"
    ),
    Vendor.DEEPSEEK: _compatible(
        "https://api.deepseek.com/v1", "DEEPSEEK_KEY", "DEEPSEEK_API_KEY", listed_as="deepseek"
    ),
    Vendor.DOUBAO: _compatible(
        "https://ark.cn-beijing.volces.com/api/v3",
        "DOUBAO_KEY",
        "VOLCENGINE_API_KEY",
        "ARK_API_KEY",
        listed_as="volcengine",
    ),
    Vendor.HUNYUAN: _compatible("https://api.hunyuan.cloud.tencent.com/v1", "HUNYUAN_KEY"),
    Vendor.LINGYI: _compatible("https://api.lingyiwanwu.com/v1", "LINGYI_KEY"),
    Vendor.MINIMAX: _compatible("https://api.minimax.chat/v1", "MINIMAX_KEY", "MINIMAX_API_KEY", listed_as="minimax"),
    Vendor.MOONSHOT: _compatible(
        "https://api.moonshot.cn/v1", "MOONSHOT_KEY", "MOONSHOT_API_KEY", listed_as="moonshot"
    ),
    Vendor.OLLAMA: _compatible("http://localhost:11434/v1", listed_as="ollama"),
    Vendor.OPENAI: native("openai", "OPENAI_API_KEY"),
    Vendor.QIANFAN: _compatible("https://qianfan.baidubce.com/v2", "QIANFAN_KEY"),
    Vendor.STEPFUN: _compatible("https://api.stepfun.com/v1", "STEPFUN_KEY"),
    Vendor.ZHIPU: _compatible("https://open.bigmodel.cn/api/paas/v4", "ZHIPU_KEY", "ZAI_API_KEY", listed_as="zai"),
    "anthropic": native("anthropic", "ANTHROPIC_API_KEY"),
    "gemini": native("gemini", "GEMINI_API_KEY", "GOOGLE_API_KEY"),
    **{
        api: native(api, f"{api.upper()}_API_KEY")
        for api in ("cerebras", "dashscope", "deepinfra", "groq", "mistral", "openrouter", "sambanova", "xai", "zai")
    },
}
