// Loaded for one launch. It sends pi's requests through Moorage's proxy, and tells that which session each is in.
const urls = "URLS";

export default (pi) => {
  for (const [provider, baseUrl] of Object.entries(urls)) pi.registerProvider(provider, { baseUrl });
  pi.on("before_provider_headers", (event, context) => {
    const id = context.sessionManager.getSessionId();
    // An id that a person chose can be in several projects, so such a session is found by its replies instead.
    const isUnique = /^[0-9a-f-]{36}$/i.test(id);
    if (isUnique && context.model?.provider in urls) event.headers["x-moorage-session"] = `pi/${id}`;
  });
};
