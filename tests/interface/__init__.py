"""The released interface, which holds two promises.

1. A program written against the commands, flags, exit statuses, rule names, JSON or public Python
   names keeps working.
2. Stored policy files, [tool.wheelfix], JSON reports and .dist-info/wheelfix.json open whole.

The files in stored/ stand for what users already have. If a test here fails, mend wheelfix and
leave the file alone. At a release, add what is new to the names:

    .venv/bin/python -m tests.interface.snapshot
"""
