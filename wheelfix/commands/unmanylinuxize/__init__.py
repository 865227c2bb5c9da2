"""The unmanylinuxize command: convert portable wheels to use one machine's libraries.

That machine or cluster is called the site. pip fetches the wheels that are not given as files.
"""
