"""The status as Prometheus metrics."""

from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, get_args

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from rtcontrol.api.service import Service
from rtcontrol.interfaces.status import LaserState


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["rig"])

    @routes.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        """For Prometheus."""
        collector: Any = SimpleNamespace(collect=lambda: _metrics(service.ask("status")))
        return Response(generate_latest(collector), media_type=CONTENT_TYPE_LATEST)

    return routes


def _metrics(status: dict[str, Any]) -> Iterator[Metric]:
    beam, pattern, recording = status["beam"] or {}, status["pattern"] or {}, status["recording"]
    ready, restarts = ({name: each[key] for name, each in status["stages"].items()} for key in ("ready", "restarts"))
    states = {state: state == status["laser"] for state in get_args(LaserState)}
    yield _family("laser_state", "1 for the laser's present state", states, "state")
    yield _family("frames_total", "Frame counts by outcome", status["frames"], "outcome")
    yield _family("frames_per_second", "The camera's measured rate", status["fps"])
    latency = GaugeMetricFamily("rtcontrol_latency_seconds", "In the last 10 s", labels=["stage", "percentile"])
    for stage, percentiles in ({"total": status["latency_ms"]} | status["latency_by_stage_ms"]).items():
        for name, ms in percentiles.items():
            if ms is not None:
                latency.add_metric([stage, name.removeprefix("p")], ms / 1000)
    yield latency
    yield _family("stage_ready", "1 while a stage runs", ready, "stage")
    yield _family("stage_restarts_total", "Restarts of a stage", restarts, "stage")
    yield _family("provider", "The device in use", {status["provider"]: 1} if status["provider"] else {}, "name")
    yield _family("beam_spots", "Number of laser spots", beam.get("spots"))
    yield _family("beam_power_watts", "Total power at the sample", beam.get("power_mw"), unit=1e-3)
    yield _family("dose_joules", "Total dose on the current sample", beam.get("dose_mj"), unit=1e-3)
    yield _family("dose_limit_spent", "1 while a region has reached its dose limit", bool(status["trouble"]))
    yield _family("pattern_error_meters", "RMS distance from the targets", pattern.get("rms_error_um"), unit=1e-6)
    yield _family("pattern_settled", "1 while the pattern is settled", pattern.get("settled"))
    yield _family("policy_failures_total", "Policy steps that failed", (status["policy"] or {}).get("failures"))
    yield _family("recording_active", "1 while recording", recording["state"] == "recording")
    yield _family("recording_missing_frames", "Frames missing from the last recording", recording.get("missing"))
    yield _family("recording_left_seconds", "Time until a limit or the disk's reserve", recording.get("seconds_left"))


def _family(name: str, text: str, values: Any, label: str | None = None, unit: float = 1.0) -> Metric:
    """`values` is one number, or one for each label value. None is left out."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"rtcontrol_{name}", text, labels=[label] if label else [])
    for key, value in (values if isinstance(values, Mapping) else {"": values}).items():
        if value is not None:
            family.add_metric([key] if label else [], value * unit)
    return family
