"""Judges an OpenAPI document, and replies to GET against it, which are in one file."""

import json
import sys
from pathlib import Path

from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

given = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
document = given["document"]
validate(document)
for reply in given["replies"]:
    responses = document["paths"][reply["path"]]["get"]["responses"]
    if reply["status"] == 200:
        schema = responses["200"]["content"]["application/json"]["schema"]
    else:
        schema = responses["default"]["content"]["application/problem+json"]["schema"]
    validator = Draft202012Validator({"allOf": [schema], "components": document["components"]})
    for error in validator.iter_errors(reply["body"]):
        sys.exit(f"{reply['path']} at {error.json_path}: {error.message}")
print(len(given["replies"]), "replies agree")
