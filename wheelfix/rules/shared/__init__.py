"""The Rule class, the sections of a report, and the helpers that several rules use."""
