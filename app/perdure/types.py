"""Types for annotations: what Perdure hands to your code, and the keywords that it takes."""

from perdure.agent_settings.records import AgentSettings, SettingsTest
from perdure.approvers.records import Absence, Approver
from perdure.batches.records import Batch
from perdure.files.workspace import Workspace
from perdure.improvements.records import Imported, ImprovementStatus, SessionEnd
from perdure.library.approvers import AgentApprovers
from perdure.library.batches import AgentBatches
from perdure.library.improvements import AgentImprovements
from perdure.library.memory import AgentMemory
from perdure.library.options import AgentOptions, RunOptions
from perdure.library.replays import AgentReplay
from perdure.library.rollouts import AgentRollout
from perdure.library.schedules import AgentSchedules
from perdure.library.sessions import AgentSessions
from perdure.library.settings import TenantSettings
from perdure.memory.records import MemoryKind
from perdure.records import (
    ApprovalKind,
    ApprovalStatus,
    Choice,
    Comment,
    GateProgress,
    OutcomeText,
    Prompt,
    Reassignment,
    RunError,
    RunStatus,
    Say,
    StepStatus,
    StoryLine,
    Tone,
    Usage,
    Vote,
    Voters,
    WaitingReason,
)
from perdure.replay.records import Estimate, ReplayedCall, ReplayedRun, ReplayedTurn, ReplayReport, SkippedRun
from perdure.rollouts.records import Latency, Rate, Rollout, VariantReport
from perdure.runs.actions import RunAction, RunActions
from perdure.runs.definitions import RunDefinition
from perdure.runs.rollback_report import RollbackReport, RollbackWrite
from perdure.schedules.records import Firing
from perdure.sessions.records import Session, SessionMessage
from perdure.spec.definition import ToolSchema
from perdure.spec.gate import DecisionKind, Escalation, Gate
from perdure.tools.listing import CapabilityListing, CapabilityType
from perdure.tools.plugin import PluginBuilder
from perdure.tools.tool import ToolOptions

__all__ = [
    "Absence",
    "AgentApprovers",
    "AgentBatches",
    "AgentImprovements",
    "AgentMemory",
    "AgentOptions",
    "AgentReplay",
    "AgentRollout",
    "AgentSchedules",
    "AgentSessions",
    "AgentSettings",
    "ApprovalKind",
    "ApprovalStatus",
    "Approver",
    "Batch",
    "CapabilityListing",
    "CapabilityType",
    "Choice",
    "Comment",
    "DecisionKind",
    "Escalation",
    "Estimate",
    "Firing",
    "Gate",
    "GateProgress",
    "Imported",
    "ImprovementStatus",
    "Latency",
    "MemoryKind",
    "OutcomeText",
    "PluginBuilder",
    "Prompt",
    "Rate",
    "Reassignment",
    "ReplayReport",
    "ReplayedCall",
    "ReplayedRun",
    "ReplayedTurn",
    "RollbackReport",
    "RollbackWrite",
    "Rollout",
    "RunAction",
    "RunActions",
    "RunDefinition",
    "RunError",
    "RunOptions",
    "RunStatus",
    "Say",
    "Session",
    "SessionEnd",
    "SessionMessage",
    "SettingsTest",
    "SkippedRun",
    "StepStatus",
    "StoryLine",
    "TenantSettings",
    "Tone",
    "ToolOptions",
    "ToolSchema",
    "Usage",
    "VariantReport",
    "Vote",
    "Voters",
    "WaitingReason",
    "Workspace",
]
