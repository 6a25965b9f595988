"""Skills, as the Agent Skills specification describes them, and tool skills."""

from perdure.capabilities.skills.drafting import draft_skill_yaml
from perdure.capabilities.skills.equipping import equip
from perdure.capabilities.skills.loading import load_skills
from perdure.capabilities.skills.skill import Skill

__all__ = ["Skill", "draft_skill_yaml", "equip", "load_skills"]
