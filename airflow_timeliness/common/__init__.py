"""Small things that every layer uses: text, durations, times, YAML, names and addresses."""
