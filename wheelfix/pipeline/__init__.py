"""The steps that the commands share: open a package, judge, edit, verify, test and write it."""
