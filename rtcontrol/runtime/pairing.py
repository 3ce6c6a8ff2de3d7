"""Defaults and checks derived from the analyzer's and the policy's declarations."""

from typing import Any

from pydantic import create_model

from rtcontrol.geometry.pattern import PatternRequest
from rtcontrol.interfaces.discovery import built_in_policies, installed_analyses
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.goals import GoalRequest
from rtcontrol.interfaces.plugins import Plugin
from rtcontrol.interfaces.protocols import AnalyzerMembers, PolicyMembers, optional
from rtcontrol.laser.settings import Settings


def demo_defaults(analysis: str, camera: str) -> dict[str, Any]:
    """The analyzer's default settings for its own simulated camera."""
    demo = declared.demo if (declared := installed_analyses().get(analysis)) else None
    return dict(demo.defaults) if demo and demo.camera == camera else {}


def default_policy(analyzer: Plugin) -> str:
    if analyzer.analysis.default_policy:
        return analyzer.analysis.default_policy
    policies = {name: optional(PolicyMembers, kind) for name, kind in built_in_policies().items()}
    suitable = [name for name, policy in policies.items() if policy.is_default and not _unmet(analyzer, policy)]
    return max(suitable, key=lambda name: len(policies[name].needs))


def check_needs(analyzer: Plugin, policy: Plugin) -> None:
    if unmet := _unmet(analyzer, optional(PolicyMembers, policy.kind)):
        raise InputError(
            f"policy.type: {policy.type} needs the output {unmet[0]!r}, which {analyzer.type} does not give. "
            f"Choose another policy, such as {default_policy(analyzer)}"
        )


def _unmet(analyzer: Plugin, policy: PolicyMembers) -> list[str]:
    outputs = optional(AnalyzerMembers, analyzer.kind).outputs
    return [] if outputs is None else sorted(set(policy.needs) - {each.name for each in outputs})


def goal_models(*policies: type) -> dict[str, type[GoalRequest]]:
    """The policies' goal models, by slot."""
    declared = (optional(PolicyMembers, policy).goals for policy in policies)
    return {model.slot: model for goals in declared for model in ((PatternRequest,) if goals is None else goals)}


def settings_model(*parts: Plugin) -> type[Settings]:
    """The core's live settings, and those that the analyzer and the policy declare."""
    fields: dict[str, Any] = {}
    owners = [each for part in parts for each in (part.kind, part.settings)]
    for model in (optional(AnalyzerMembers, each).LiveSettings for each in owners):
        for name, field in (model.model_fields if model else {}).items():
            # Only the analyzer reads `threshold`, so a plug-in may give it another meaning.
            if name in {*fields, *Settings.model_fields, "own"} - {"threshold"} or field.is_required():
                raise InputError(f"The live setting {name} of a plug-in needs a default, and a name that no other has.")
            fields[name] = field.annotation, field
    return create_model("Settings", __base__=Settings, **fields) if fields else Settings
