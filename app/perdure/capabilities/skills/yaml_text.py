"""The config's YAML dialect and limits, for text that is not a file of its own."""

from typing import Any

import yaml

from perdure.spec.yaml_file import _explain, _Loader


def parse_yaml(text: str) -> Any:
    """Raises `ValueError`, saying what is wrong."""
    # Text pasted from a web page has no-break spaces where YAML needs plain ones.
    text = text.replace("\xa0", " ")
    try:
        return yaml.load(text.encode(), _Loader)
    except yaml.MarkedYAMLError as error:
        raise ValueError(_explain(error)) from None
    except (yaml.YAMLError, KeyError):
        raise ValueError("it has a control character, or a value that does not fit its type") from None
