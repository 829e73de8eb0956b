"""What every other package stands on: errors, text, signals and the timeline."""
