"""Patterns, rules, velocities, regulation, and a new sample."""

import time
from typing import Any

from fastapi import APIRouter, Request

from rtcontrol.api import responses
from rtcontrol.api.service import Service
from rtcontrol.geometry.measurement import RegulationRequest
from rtcontrol.geometry.pattern_request import PatternRequest, RuleRequest, VelocityRequest, as_given
from rtcontrol.interfaces.validation import validated
from rtcontrol.storage.pattern_files import parse_pattern

_OBEYED_WITHIN_S, _POLL_S = 0.5, 0.005
_FILE = {
    "required": True,
    "content": {"text/csv": {"schema": {"type": "string"}, "example": "x_um,y_um\n8,8\n13,13\n"}},
}


def router(service: Service) -> APIRouter:
    routes, as_set = APIRouter(tags=["goals"]), dict[str, Any](response_model_exclude_unset=True)

    @routes.put("/pattern", response_model=PatternRequest, **as_set)
    def set_pattern(body: PatternRequest) -> Any:
        """Takes the place of the present pattern or rule. A refused pattern leaves that in force."""
        return service.ask("set_pattern", as_given(body))

    @routes.get("/pattern", response_model=PatternRequest, **as_set)
    def pattern() -> Any:
        """The pattern as it was set."""
        return service.ask("pattern")

    @routes.delete("/pattern", response_model=PatternRequest, **as_set)
    def clear_pattern() -> Any:
        return service.ask("set_pattern")

    @routes.put("/pattern/file", response_model=PatternRequest, openapi_extra={"requestBody": _FILE}, **as_set)
    async def load_pattern(request: Request) -> Any:
        """The same, from the contents of a CSV or JSON file."""
        body = validated(PatternRequest, parse_pattern(await request.body()))
        return await service.ask_soon("set_pattern", as_given(body))

    @routes.get("/rules")
    def rules() -> dict[str, Any]:
        """The rules that this rig offers, and their parameters."""
        return dict(service.ask("rules"))

    @routes.get("/rule", response_model=RuleRequest | None, **as_set)
    def rule() -> Any:
        return service.ask("rule")

    @routes.put("/rule", response_model=RuleRequest, **as_set)
    def set_rule(body: RuleRequest) -> Any:
        """Takes the place of the present pattern or rule. The same name with new parameters keeps the rule's state."""
        return service.ask("set_rule", as_given(body))

    @routes.delete("/rule")
    def clear_rule() -> None:
        service.ask("set_rule")

    @routes.put("/velocities", response_model=VelocityRequest, **as_set)
    def set_velocities(body: VelocityRequest) -> Any:
        """Drives the named tracks until it expires or is replaced, ahead of any pattern or rule."""
        return service.ask("set_velocities", as_given(body))

    @routes.get("/regulation", response_model=RegulationRequest | None, **as_set)
    def regulation() -> Any:
        return service.ask("regulation")

    @routes.put("/regulation", response_model=RegulationRequest, **as_set)
    def set_regulation(body: RegulationRequest) -> Any:
        """For the policy `regulate`. The dose, baselines and `reached` belong to the sample, and outlive requests."""
        return service.ask("set_regulation", as_given(body))

    @routes.delete("/regulation")
    def end_regulation() -> None:
        service.ask("set_regulation")

    @routes.post("/sample", response_model=responses.Sample)
    def new_sample() -> Any:
        """Says that the sample, or the place on it, is new. The dose, the baselines and `reached` are forgotten."""
        answer, until_s = service.ask("new_sample"), time.perf_counter() + _OBEYED_WITHIN_S
        while (
            service.ask("beam") is None and time.perf_counter() < until_s
        ):  # so that the next status is of the new one
            time.sleep(_POLL_S)
        return answer

    return routes
