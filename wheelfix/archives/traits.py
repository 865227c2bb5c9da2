"""The properties of each kind of input, such as whether it has platform tags or allows symlinks."""

from wheelfix.model.package import Traits

WHEEL = Traits(
    noun="wheel",
    policy=None,
    is_one_file=True,
    has_tags=True,
    has_editable_metadata=True,
    libraries_are_public=False,
    allows_symlinks=False,
    declares_requirements=True,
    library_directory="lib",
    requirements_field="Requires-Dist",
    how_to_require="Add it to the dependencies.",
)
DIRECTORY = Traits(noun="directory", policy="local", is_one_file=False)
INSTALLED_PROJECT = Traits(
    noun="project",
    policy="local",
    is_one_file=False,
    is_installed=True,
    libraries_are_public=False,
    requirements_field="Requires-Dist",
)
BINARY = Traits(
    noun="binary", policy="local", is_one_file=True, allows_symlinks=False, moves_as_a_whole=False
)


def in_conda(traits: Traits, *, is_whole_package: bool) -> Traits:
    """Return an input kind's properties, changed so that conda's rules apply to its files.

    With `is_whole_package`, the files are one conda package, and are checked against its `depends`.
    """
    return traits._replace(
        policy="conda",
        shares_prefix=True,
        declares_requirements=is_whole_package,
        requires_its_system=is_whole_package,
        library_directory="lib",
        requirements_field="depends",
        how_to_require="Add it to the run requirements.",
        companion_option="--prefix",
    )


CONDA_PACKAGE = in_conda(
    Traits(noun="conda package", policy=None, is_one_file=True), is_whole_package=True
)
INSTALLED_CONDA_PACKAGE = in_conda(DIRECTORY, is_whole_package=False)._replace(is_installed=True)
NAMED_CONDA_PACKAGE = in_conda(INSTALLED_CONDA_PACKAGE, is_whole_package=True)  # by --package
