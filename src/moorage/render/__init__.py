"""Turn sessions and figures into what a person reads: timelines, Markdown, HTML and formatted numbers."""
