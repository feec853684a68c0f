"""The command line of Gemini CLI, which Qwen Code shares because it began as a fork."""

from uuid import uuid4

from moorage.agents.base.launcher import Launcher, LaunchPlan, LaunchRequest


class GeminiStyleLauncher(Launcher):
    """The launcher of an agent that takes `--session-id` and `--prompt-interactive`, and cannot fork a session."""

    can_fork = False

    def plan(self, request: LaunchRequest) -> LaunchPlan:
        rest, session_id = self.split_session_flags(request.flags)
        arguments = list(request.flags)
        if request.transcript and request.session_id:
            session_id = request.session_id
            arguments += self.resume_arguments(session_id, request.transcript, request.cwd)
        elif len(rest) == len(arguments):  # the user's flags choose no session
            session_id = str(uuid4())
            arguments += ["--session-id", session_id]
        if request.prompt:
            arguments.append(f"--prompt-interactive={request.prompt}")
        return LaunchPlan(arguments, session_id)
