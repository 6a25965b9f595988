"""Runs one probe: python -m benchmarks.probes MODULE.FUNCTION ARGUMENTS_JSON RESULT_FILE"""

import importlib
import json
import sys
from pathlib import Path

import uvloop

name, arguments, result_file = sys.argv[1:]
module, function = name.split(".")
probe = getattr(importlib.import_module(f"benchmarks.probes.{module}"), function)
# The same kind of event loop for every contender.
Path(result_file).write_text(json.dumps(uvloop.run(probe(**json.loads(arguments)))))
