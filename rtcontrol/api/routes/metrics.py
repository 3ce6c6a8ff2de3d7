"""The status as Prometheus metrics."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from rtcontrol.api.service import Service
from rtcontrol.interfaces.status import LaserState


def router(service: Service) -> APIRouter:
    routes, registry = APIRouter(tags=["rig"]), CollectorRegistry(auto_describe=False)
    registry.register(_Status(service))

    @routes.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return routes


class _Status(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        status = self._service.ask("status")
        stages, beam, pattern, recording = (
            status["stages"],
            status["beam"] or {},
            status["pattern"] or {},
            status["recording"],
        )
        states = {state: state == status["laser"] for state in get_args(LaserState)}
        yield _family("laser_state", "1 for the laser's present state", states, "state")
        yield _family("frames_total", "Frames by what became of them", status["frames"], "outcome")
        yield _family("frames_per_second", "The camera's measured rate", status["fps"])
        latency = GaugeMetricFamily("rtcontrol_latency_seconds", "Over the last 10 s", labels=["stage", "percentile"])
        for stage, percentiles in ({"total": status["latency_ms"]} | status["latency_by_stage_ms"]).items():
            for name, ms in percentiles.items():
                if ms is not None:
                    latency.add_metric([stage, name.removeprefix("p")], ms / 1000)
        yield latency
        yield _family(
            "stage_ready", "1 while a stage runs", {name: each["ready"] for name, each in stages.items()}, "stage"
        )
        yield _family(
            "stage_restarts_total", "Restarts", {name: each["restarts"] for name, each in stages.items()}, "stage"
        )
        yield _family(
            "provider", "Where the network runs", {status["provider"]: 1} if status["provider"] else {}, "name"
        )
        yield _family("beam_spots", "Spots that are lit", beam.get("spots"))
        yield _family("beam_power_watts", "At the sample, in all", beam.get("power_mw"), unit=1e-3)
        yield _family("dose_joules", "On the field, since the sample was new", beam.get("dose_mj"), unit=1e-3)
        yield _family("dose_limit_spent", "1 while a region is dark for that reason", bool(status["trouble"]))
        yield _family("pattern_error_meters", "RMS distance from the targets", pattern.get("rms_error_um"), unit=1e-6)
        yield _family("pattern_settled", "1 while the pattern holds", pattern.get("settled"))
        yield _family("policy_failures_total", "Steps that gave no light", (status["policy"] or {}).get("failures"))
        yield _family("recording_active", "1 while recording", recording["state"] == "recording")
        yield _family("recording_missing_frames", "In the present or last recording", recording.get("missing"))
        yield _family("recording_left_seconds", "Until a limit or the disk's reserve", recording.get("seconds_left"))


def _family(name: str, text: str, values: Any, label: str | None = None, unit: float = 1.0) -> Metric:
    """`values` is one number, or one for each label value. None is left out."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"rtcontrol_{name}", text, labels=[label] if label else [])
    for key, value in (values if isinstance(values, Mapping) else {"": values}).items():
        if value is not None:
            family.add_metric([key] if label else [], value * unit)
    return family
