"""The routes that policies declare, and `POST /sample`."""

import time
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request

from rtcontrol.api import responses
from rtcontrol.api.service import Service
from rtcontrol.geometry.pattern import PatternRequest
from rtcontrol.interfaces.goals import GoalRequest, public_name
from rtcontrol.interfaces.protocols import PolicyMembers, optional
from rtcontrol.interfaces.validation import as_given, validated
from rtcontrol.runtime.pairing import goal_models
from rtcontrol.storage.pattern_files import parse_pattern

_APPLIED_WITHIN_S, _POLL_S = 0.5, 0.005
_CSV = {"text/csv": {"schema": {"type": "string"}, "example": "x_um,y_um\n8,8\n13,13\n"}}
_FILE = {"required": True, "content": _CSV}
_AS_SET: dict[str, Any] = {"response_model_exclude_unset": True}


class OwnGoal(GoalRequest, extra="allow"):
    """For a policy that declares a goal of its own."""


def router(service: Service) -> APIRouter:
    routes, policy = APIRouter(tags=["goals"]), service.rig.policy

    def add_goal(slot: str, model: Any) -> None:
        def put(body: model) -> Any:
            return service.ask("goals", {slot: as_given(body)})[slot]

        for method, verb, endpoint, text in (
            ("PUT", "set", put, model.__doc__),
            ("GET", "get", lambda: service.ask("goals").get(slot) or model.unset, "The goal as it was set."),
            ("DELETE", "clear", lambda: service.ask("goals", {slot: None}).get(slot) or model.unset, None),
        ):
            described = {"name": f"{verb} {public_name(slot)}", "description": text, "response_model": model | None}
            routes.add_api_route(f"/{public_name(slot)}", endpoint, methods=[method], **described, **_AS_SET)

    def add_query(name: str, query: Callable[[Any], Any]) -> None:
        @routes.get(f"/{name}", name=name, description=query.__doc__)
        def answer() -> Any:
            return query(policy.settings) if name in optional(PolicyMembers, policy.kind).queries else {}

    queries = {name: each for kind in service.policies for name, each in optional(PolicyMembers, kind).queries.items()}
    for slot, model in ({OwnGoal.slot: OwnGoal} | goal_models(*service.policies)).items():
        add_goal(slot, model)
    for name, query in queries.items():
        add_query(name, query)

    @routes.put("/pattern/file", response_model=PatternRequest, openapi_extra={"requestBody": _FILE}, **_AS_SET)
    async def load_pattern(request: Request) -> Any:
        """As `PUT /pattern`, from the contents of a CSV or JSON file."""
        body = validated(PatternRequest, parse_pattern(await request.body()))
        return (await service.ask_async("goals", {body.slot: as_given(body)}))[body.slot]

    @routes.post("/sample", response_model=responses.Sample)
    def new_sample() -> Any:
        """Declares a new sample, or a new place on it. This resets the dose, the baselines and `reached`."""
        answer, until_s = service.ask("new_sample"), time.perf_counter() + _APPLIED_WITHIN_S
        # Wait for the controller, so that the next status is of the new sample.
        while service.ask("beam") is None and time.perf_counter() < until_s:
            time.sleep(_POLL_S)
        return answer

    return routes
