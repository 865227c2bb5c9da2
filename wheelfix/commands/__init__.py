"""One module or folder for each command, which runs the steps of the pipeline in order."""
