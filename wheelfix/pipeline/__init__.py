"""The steps that the commands share: open, judge, edit, verify, test and deliver."""
