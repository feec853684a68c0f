// Loaded for one launch. Where no way to sign in is chosen in its settings, Gemini CLI takes a base URL in the
// environment to mean a gateway, and then refuses to start. This hides the variable from that one guess.
if (/gemini/.test(process.argv[1])) {
  // The stack also holds this script's own text, as a URL, in which there are no spaces.
  const isGuessing = () => new Error().stack.includes("at getAuthTypeFromEnv ");
  process.env = new Proxy(process.env, {
    get: (variables, name) => (name === "GOOGLE_GEMINI_BASE_URL" && isGuessing() ? undefined : variables[name]),
    set: (variables, name, value) => ((variables[name] = value), true),
  });
}
