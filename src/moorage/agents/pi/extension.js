// Loaded for one launch. It reports pi's events to Moorage's hook, under the names that the other agents use.
import { spawnSync } from "node:child_process";

const hook = "HOOK";

export default (pi) => {
  const report = (name, context, more) => {
    try {
      const sessions = context.sessionManager;
      const where = { session_id: sessions.getSessionId(), transcript_path: sessions.getSessionFile() };
      const input = JSON.stringify({ ...where, hook_event_name: name, ...more });
      // In step, so that events land in their order.
      spawnSync("/bin/sh", ["-c", hook.replace("{event}", name)], { input, stdio: ["pipe", "ignore", "ignore"], timeout: 3000 });
    } catch {}
  };
  const carryOn = (_, context) => report(context.isIdle() ? "Stop" : "Working", context);
  pi.on("session_start", (_, context) => report("SessionStart", context));
  pi.on("before_agent_start", (event, context) => report("UserPromptSubmit", context, { prompt: event.prompt }));
  pi.on("agent_start", (_, context) => report("Working", context));
  pi.on("agent_settled", (_, context) => report("Stop", context));
  pi.on("ui_prompt_start", (_, context) => report("PermissionRequest", context));
  pi.on("ui_prompt_end", carryOn);
};
