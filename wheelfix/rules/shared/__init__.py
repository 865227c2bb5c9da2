"""The Rule class, the topics of a report, and the helpers that several rules use."""
