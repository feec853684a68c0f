// The only two things that the page's policy lets it turn from text into code or markup.

const WORKER = "/page/notification_worker.js";
const rules = { createHTML: (html) => html, createScriptURL: () => WORKER };
const policy = window.trustedTypes?.createPolicy("rendered", rules) ?? rules;

// This is for HTML from the server, which escapes all text.
export function setServerHtml(element, html) {
  element.innerHTML = policy.createHTML(html);
}

export const notificationWorkerUrl = () => policy.createScriptURL(WORKER);
