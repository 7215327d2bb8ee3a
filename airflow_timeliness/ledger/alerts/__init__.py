"""Outages, the alerts that they raise, and the outbox that gets those sent."""
