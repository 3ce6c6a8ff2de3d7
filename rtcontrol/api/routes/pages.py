"""The dashboard's files."""

import mimetypes
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.responses import Response
from starlette.types import Scope

from rtcontrol.api.service import Service
from rtcontrol.interfaces.discovery import installed_analyses
from rtcontrol.interfaces.protocols import PolicyMembers, optional
from rtcontrol.runtime.pairing import goal_models

_FOLDER = Path(__file__).parents[1] / "dashboard"
# Load nothing from other origins, and forbid framing, against clickjacking of Arm.
_HEADERS = {"Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'", "Cache-Control": "no-cache"}
# The Windows registry may give wrong MIME types, which browsers refuse.
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


class _Files(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        if Path(path).suffix not in _TYPES:  # no token is needed here, and a view's folder may hold other files
            raise HTTPException(404)
        response = await super().get_response(path, scope)
        response.headers.update(_HEADERS)
        return response


def add_to(app: FastAPI, service: Service) -> None:
    rig, files = service.rig, _Files(directory=_FOLDER)
    files.all_directories += [view.parent for kind in service.policies if (view := optional(PolicyMembers, kind).view)]
    for suffix, kind in _TYPES.items():
        mimetypes.add_type(kind, suffix)
    for name, view in ({name: each.view for name, each in installed_analyses().items()} | {"own": rig.view}).items():
        if view:
            app.mount(f"/dashboard/views/{name}", _Files(directory=view, check_dir=False))
    app.mount("/dashboard", files)

    @app.get("/", include_in_schema=False)
    async def dashboard() -> FileResponse:
        return FileResponse(_FOLDER / "index.html", headers=_HEADERS, media_type="text/html")

    @app.get("/forms", include_in_schema=False)
    def forms() -> Any:
        """The fields of the plug-ins' own live settings and goal, and the policy's dashboard module."""
        settings, goal = rig.settings_model().model_json_schema()["properties"], goal_models(rig.policy.kind).get("own")
        return {
            "settings": {name: settings[name] for name in rig.live.own},
            "goal": goal and goal.model_json_schema()["properties"],
            "policy_view": (view := optional(PolicyMembers, rig.policy.kind).view) and view.name,
        }
