"""The timeline of a session, which both the dashboard and the web page draw."""
