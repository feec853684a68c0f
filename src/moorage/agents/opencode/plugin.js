// Loaded for one launch. It reports OpenCode's events to Moorage's hook, under the names that the other agents use.
import { spawnSync } from "node:child_process";

const hook = "HOOK";

export const Moorage = async () => {
  const subagents = new Set();
  let current;
  const report = (name, more) => {
    try {
      const input = JSON.stringify({ session_id: current, hook_event_name: name, ...more });
      // In step, so that events land in their order.
      spawnSync("/bin/sh", ["-c", hook.replace("{event}", name)], { input, stdio: ["pipe", "ignore", "ignore"], timeout: 3000 });
    } catch {}
  };
  let last, hasFailed;
  const change = (name) => last !== name && report((last = name));
  return {
    "chat.message": async ({ sessionID }, { parts }) => {
      if (subagents.has(sessionID)) return;
      if (sessionID !== current) (current = sessionID), report("SessionStart");
      report((last = "UserPromptSubmit"), { prompt: parts.find((part) => part.type === "text")?.text });
    },
    event: async ({ event: { type, properties } }) => {
      if (type.startsWith("session.") && properties.info?.parentID) subagents.add(properties.info.id);
      else if (type === "permission.asked" || type === "question.asked") change("PermissionRequest");
      else if (["permission.replied", "question.replied", "question.rejected"].includes(type)) change("Working");
      else if (properties?.sessionID !== current) return;
      else if (type === "session.error") hasFailed = properties.error?.name !== "MessageAbortedError";
      else if (type === "session.status" && properties.status?.type === "busy") hasFailed = false;
      else if (type === "session.idle") change(hasFailed ? "StopFailure" : "Stop");
    },
  };
};
