"""msgspec types as the structural OpenAPI schemas that Kubernetes takes."""

from typing import Any

import msgspec
from msgspec import inspect

Schema = dict[str, Any]
_SCALARS: dict[type, str] = {
    inspect.StrType: "string",
    inspect.IntType: "integer",
    inspect.FloatType: "number",
    inspect.BoolType: "boolean",
}
_BOUNDS = {"ge": "minimum", "le": "maximum", "pattern": "pattern"}


def schema_of(shape: type) -> Schema:
    return _schema(inspect.type_info(shape))


def _schema(info: Any) -> Schema:
    match info:
        case inspect.Metadata():
            return _merged(_schema(info.type), info.extra_json_schema or {})
        case inspect.StructType():
            return _object(info)
        case inspect.UnionType():
            first, *others = (_schema(each) for each in info.types if not isinstance(each, inspect.NoneType))
            if not others:
                return first
            bounds = {name: value for name, value in (first | others[0]).items() if name != "type"}
            return {"x-kubernetes-int-or-string": True, **bounds}
        case inspect.LiteralType():
            return {"type": "string", "enum": list(info.values)}
        case inspect.DictType(value_type=inspect.AnyType()):
            return {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        case inspect.DictType():
            return {"type": "object", "additionalProperties": _schema(info.value_type)}
        case inspect.VarTupleType():
            return {"type": "array", "items": _schema(info.item_type), **_bounds(info, "Items")}
    return {"type": _SCALARS[type(info)], **_bounds(info, "Length")}


def _object(info: inspect.StructType) -> Schema:
    properties, required = {}, []
    for field in info.fields:
        properties[field.encode_name] = schema = _schema(field.type)
        if schema.pop("isRequired", field.required):
            required.append(field.encode_name)
        elif not info.cls.__struct_config__.omit_defaults and (default := _default(field)) is not None:
            schema["default"] = default
    rules = [
        {"rule": rule.cel, "message": rule.message, "fieldPath": f".{rule.field}"}
        for rule in getattr(info.cls, "rules", ())
    ]
    optional = {"required": required, "x-kubernetes-validations": rules}
    return {"type": "object", "properties": properties} | {
        name: each for name, each in optional.items() if each
    }


def _default(field: inspect.Field) -> Any:
    """A struct's is empty, since the API server then fills in its fields' own."""
    value = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    return {} if isinstance(value, msgspec.Struct) else None if value == () else value


def _bounds(info: Any, unit: str) -> Schema:
    names = _BOUNDS | {"min_length": f"min{unit}", "max_length": f"max{unit}"}
    return {
        theirs: bound for ours, theirs in names.items() if (bound := getattr(info, ours, None)) is not None
    }


def _merged(schema: Schema, more: Schema) -> Schema:
    return schema | {
        name: _merged(schema.get(name, {}), value) if isinstance(value, dict) else value
        for name, value in more.items()
    }
