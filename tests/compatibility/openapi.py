"""Finds the changes to an OpenAPI document that would break a client of the old one.

A request's schema may only come to accept more, and a response's only to promise more.
"""

import math
import re

_METHODS = ("get", "put", "post", "delete", "patch", "head", "options")
_TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")


def openapi_breaks(old, new):
    return list(_Comparison(old, new).routes())


def _operations(document):
    """The name of a path's parameter is not sent, so only its place counts."""
    return {
        (method, re.sub(r"{[^}]*}", "{}", path)): (path, item[method], item.get("parameters", []))
        for path, item in document["paths"].items()
        for method in _METHODS
        if method in item
    }


def _parameters(path, operation, shared):
    places = re.findall(r"{([^}]*)}", path)
    return {
        (each["in"], places.index(each["name"]) if each["in"] == "path" else each["name"]): each
        for each in (*shared, *operation.get("parameters", ()))
    }


def _alternatives(document, schema):
    """A schema as a list of schemas with one type each, and no reference at the top."""
    if isinstance(schema, bool):
        return _alternatives(document, {}) if schema else []
    rest = {key: value for key, value in schema.items() if key not in ("$ref", "anyOf", "oneOf", "allOf")}
    if "$ref" in schema:
        target = document
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        return _alternatives(document, target | rest)
    if "allOf" in schema:
        raise NotImplementedError("this comparison does not know allOf")
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return [each for choice in choices for each in _alternatives(document, rest | choice)]
    if "const" in rest:
        rest["enum"] = [rest["const"]]
    types = rest.get("type", _TYPES)
    return [rest | {"type": each} for each in ([types] if isinstance(types, str) else types)]


class _Comparison:
    def __init__(self, old, new):
        self._old, self._new = old, new

    def routes(self):
        now = _operations(self._new)
        for key, before in _operations(self._old).items():
            at = f"{key[0].upper()} {before[0]}"
            if key not in now:
                yield f"{at}: the route is removed"
                continue
            yield from self._parameters(at, _parameters(*before), _parameters(*now[key]))
            yield from self._bodies(at, before[1], now[key][1])

    def _parameters(self, at, old, new):
        for key, before in old.items():
            here = f"{at} parameter {before['name']}"
            if key not in new:
                yield f"{here}: removed"
            else:
                yield from self._schema(here, before.get("schema", {}), new[key].get("schema", {}), True)
        for key, after in new.items():
            if after.get("required") and not old.get(key, {}).get("required"):
                yield f"{at} parameter {after['name']}: newly required"

    def _bodies(self, at, old, new):
        before, after = old.get("requestBody", {}), new.get("requestBody", {})
        if after.get("required") and not before.get("required"):
            yield f"{at} request: newly required"
        yield from self._content(f"{at} request", before, after, True)
        for status, response in old.get("responses", {}).items():
            if status in new.get("responses", {}):
                yield from self._content(f"{at} {status}", response, new["responses"][status], False)
            elif status.startswith("2"):
                yield f"{at} {status}: removed"

    def _content(self, at, old, new, sent):
        for media, before in old.get("content", {}).items():
            if (after := new.get("content", {}).get(media)) is None:
                yield f"{at} {media}: removed"
            else:
                yield from self._schema(at, before.get("schema", {}), after.get("schema", {}), sent)

    def _schema(self, at, old, new, sent, within=()):
        """`sent` is true of what the client sends. `within` ends the descent into a recursive schema."""
        if (old, new) in within or (old in ({}, True) and (not sent or new in ({}, True))):
            return
        within = (*within, (old, new))
        olds, news = _alternatives(self._old, old), _alternatives(self._new, new)
        # Each form that the writer of the value may give needs a form that its reader takes.
        for given in olds if sent else news:
            kinds = (given["type"], "number" if given["type"] == "integer" else None)
            tries = [
                list(self._form(at, *((given, taken) if sent else (taken, given)), sent, within))
                for taken in (news if sent else olds)
                if taken["type"] in kinds
            ]
            lack = f"{at}: no longer takes {given['type']}" if sent else f"{at}: may now be {given['type']}"
            yield from min(tries, key=len, default=[lack])

    def _form(self, at, old, new, sent, within):
        given, taken = (old, new) if sent else (new, old)
        if "enum" in taken and any(value not in taken["enum"] for value in given.get("enum", [object()])):
            yield f"{at}: its values are {'narrowed' if sent else 'widened'}"
        for key in ("pattern", "format"):
            if key in taken and taken[key] != given.get(key):
                yield f"{at}: its {key} is changed"
        for sign, keys in ((1, _UPPER), (-1, _LOWER)) if sent else ():
            for key in keys:
                if key in new and sign * new[key] < sign * old.get(key, sign * math.inf):
                    yield f"{at}: its {key} is narrowed"
        if old["type"] == "array":
            yield from self._schema(f"{at}[]", old.get("items", {}), new.get("items", {}), sent, within)
        if old["type"] == "object":
            yield from self._fields(at, old, new, sent, within)

    def _fields(self, at, old, new, sent, within):
        given, taken = (old, new) if sent else (new, old)
        fields = new.get("properties", {})
        for name, schema in old.get("properties", {}).items():
            if name in fields:
                yield from self._schema(f"{at}.{name}", schema, fields[name], sent, within)
            else:
                yield f"{at}.{name}: removed"
        for name in sorted({*taken.get("required", ())} - {*given.get("required", ())}):
            if name in fields or sent:
                yield f"{at}.{name}: {'newly required' if sent else 'may now be absent'}"
        others = old.get("additionalProperties", True), new.get("additionalProperties", True)
        if sent or others[0] is not False:
            yield from self._schema(f"{at}.*", *others, sent, within)
