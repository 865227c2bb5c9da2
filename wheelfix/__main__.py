from wheelfix.cli import script

script()
