"""The OpenAPI document, generated from the route table and the types of the routes' parameters and results."""

from importlib.metadata import version
from typing import Any

import msgspec

from moorage.server.routes import EVENTS, PATH_PARAMETERS, ROUTES, Route
from moorage.services import results

_MEDIA_TYPES = {str: "text/event-stream", bytes: "application/octet-stream"}


_ERROR_DESCRIPTIONS = {
    "400": "A parameter is invalid",
    "401": "The token is missing or wrong",
    "403": "The server does not allow this request",
    "404": "There is no such session, event or run",
    "409": "It was refused: the id is ambiguous, the data is shared, or the run is not in the state for it",
    "413": "The request has a body that it should not have, or one that is too large",
    "414": "The URL is too long",
    "422": "The search took too long",
    "429": "Too many streams or requests are open",
    "503": "The store is unavailable, or a check was inconclusive",
}


def document() -> dict[str, Any]:
    from apispec import APISpec

    spec = APISpec("Moorage", version("moorage"), openapi_version="3.1.0")
    spec.components.security_scheme("token", {"type": "http", "scheme": "bearer"})
    spec.components.security_scheme("actionToken", {"type": "http", "scheme": "bearer"})
    bodies = [route.query for route in ROUTES if route.method == "POST"]
    types = list(dict.fromkeys([results.Error, *(route.returns for route in ROUTES), *bodies]))
    references, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(types, references, strict=True))
    for name, component in components.items():
        spec.components.schema(name, component)
    for route in ROUTES:
        operation = _operation(route, schemas[route.returns], schemas[results.Error])
        if route.method == "POST":
            operation["requestBody"] = {"content": {"application/json": {"schema": schemas[route.query]}}}
        spec.path(route.path, operations={route.method.lower(): operation})
    return spec.to_dict()


def _operation(route: Route, schema: object, error: object) -> dict[str, Any]:
    responses = {"200": _response("Success", schema, _MEDIA_TYPES.get(route.returns))}
    responses |= {status: _response(text, error) for status, text in _ERROR_DESCRIPTIONS.items()}
    if route.method == "DELETE":
        responses["500"] = _response("Erased, but the text may still be in a file: see archiveError", schema)
    return {
        "operationId": route.handler.__name__ if route.handler else route.path.rpartition("/")[2].partition(".")[0],
        "summary": route.summary,
        "parameters": _parameters(route),
        "security": [{"actionToken" if route.acts else "token": []}] if route.path.startswith("/v1/") else [],
        "responses": responses,
    }


def _response(description: str, schema: object, media_type: str | None = None) -> dict[str, Any]:
    return {"description": description, "content": {media_type or "application/json": {"schema": schema}}}


def _parameters(route: Route) -> list[dict[str, Any]]:
    query = msgspec.json.schema(route.query)["$defs"][route.query.__name__]
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": msgspec.json.schema(parameter_type)}
        for name, parameter_type in PATH_PARAMETERS.items()
        if f"{{{name}}}" in route.path
    ]
    for name, schema in query["properties"].items() if route.method != "POST" else ():
        without_null = schema.get("anyOf", [schema])[0]  # an optional parameter is left out, never sent as null
        parameters.append({"name": name, "in": "query", "required": name in query["required"], "schema": without_null})
    if route.path == EVENTS:
        parameters.append({"name": "Last-Event-ID", "in": "header", "schema": {"type": "string"}})
    return parameters
