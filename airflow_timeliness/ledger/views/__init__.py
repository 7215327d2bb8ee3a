"""Questions that change nothing: the overview, history, reports, previews and health."""
