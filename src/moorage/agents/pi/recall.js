// Tells pi of related earlier sessions. `moorage setup` added this file, and `moorage setup --undo` removes it.
import { spawnSync } from "node:child_process";

const [program, ...args] = ["COMMAND"];

export default (pi) => {
  pi.on("before_agent_start", ({ prompt }, { cwd, sessionManager }) => {
    try {
      const session = { session_id: sessionManager.getSessionId(), transcript_path: sessionManager.getSessionFile() };
      const { stdout } = spawnSync(program, args, { input: JSON.stringify({ ...session, cwd, prompt }), timeout: 5000 });
      const content = JSON.parse(stdout).hookSpecificOutput.additionalContext;
      return { message: { customType: "moorage-recall", content, display: false } };
    } catch {} // no answer means that nothing is related
  });
};
