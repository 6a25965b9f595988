import shlex
import shutil

from tests.support.deployment import Deployment
from tests.support.environment import REPOSITORY

EXAMPLE = REPOSITORY / "examples" / "marketplace"


def test_the_readme_s_commands_tailor_the_agent(tmp_path, sqlite_url):
    readme = (EXAMPLE / "README.md").read_text()
    commands = [shlex.split(line)[1:] for line in readme.splitlines() if line.startswith("perdure ")]
    with Deployment(tmp_path, sqlite_url) as deployment:
        shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
        found, *_, answer = (deployment.cli(*command).stdout for command in commands)
    assert [line.split()[0] for line in found.splitlines()] == ["ID", "shop.refund"]
    assert "Tools: lookup. Skills: tone." in answer
