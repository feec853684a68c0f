// Tells OpenCode of related earlier sessions. `moorage setup` added this file, and `moorage setup --undo` removes it.
import { spawnSync } from "node:child_process";

const [program, ...args] = ["COMMAND"];

const recall = (session_id, cwd, prompt) => {
  try {
    const { stdout } = spawnSync(program, args, { input: JSON.stringify({ session_id, cwd, prompt }), timeout: 5000 });
    return JSON.parse(stdout).hookSpecificOutput.additionalContext;
  } catch {} // no answer means that nothing is related
};

export default {
  id: "moorage-recall",
  // OpenCode 1 calls this.
  server: async ({ directory }) => ({
    "chat.message": async ({ sessionID }, { parts }) => {
      const typed = parts.find((part) => part.type === "text" && !part.synthetic);
      const text = typed && recall(sessionID, directory, typed.text);
      if (text) parts.push({ ...typed, id: `${typed.id}r`, text, synthetic: true });
    },
  }),
  // OpenCode 2 calls this.
  setup: async ({ session, location }) => {
    await session?.hook("prompt", async ({ sessionID, prompt }) => {
      const text = recall(sessionID, location.directory, prompt.text);
      if (text) await session.synthetic({ sessionID, text, resume: false }).catch(() => {});
    });
  },
};
