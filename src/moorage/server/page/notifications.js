// The browser's notifications of runs that need the user. They go through a service worker, which phones require.

import { link } from "./router.js";
import { notificationWorkerUrl } from "./trusted.js";

const SETTING_KEY = "moorage-notifications";
let needy = new Set(); // The runs that needed the user at the last look.

export const canNotify = () => "Notification" in window && "serviceWorker" in navigator;
export const areNotificationsOn = () => canNotify() && Notification.permission === "granted" && localStorage.getItem(SETTING_KEY) === "on";

// Turns notifications on or off. Returns false if the browser does not allow them.
export async function setNotifications(areWanted) {
  localStorage.setItem(SETTING_KEY, areWanted ? "on" : "off");
  if (!areWanted) return true;
  if ((await Notification.requestPermission()) !== "granted") return false;
  await navigator.serviceWorker.register(notificationWorkerUrl());
  return true;
}

export async function notifyOfWaiting(runs) {
  const needs = (run) => run.activity === "waiting" || (run.activity === "limited" && !run.onLimit);
  const newlyNeedy = runs.filter((run) => needs(run) && !needy.has(run.num));
  needy = new Set(runs.filter(needs).map((run) => run.num));
  const worker = areNotificationsOn() && (await navigator.serviceWorker.getRegistration("/page/"));
  for (const run of worker ? newlyNeedy : []) {
    const body = `Run ${run.num} (${run.name}) is ${run.activity}.`;
    await worker.showNotification("Moorage", { body, tag: `run ${run.num}`, renotify: true, data: `/${link("run", { num: run.num })}` });
  }
}
