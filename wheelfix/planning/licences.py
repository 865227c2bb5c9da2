"""Add the licence texts of the copied libraries to a wheel."""

import hashlib
import posixpath
from collections.abc import Mapping

from wheelfix.host.licences import licence_files
from wheelfix.host.owners import Owner, Owners
from wheelfix.model.package import Contents, Member
from wheelfix.model.plan import Plan
from wheelfix.planning.generated import copy_of


def with_licences(
    plan: Plan, contents: Contents, owners: Mapping[str, Owner], known: Owners
) -> Plan:
    """Return the plan with the licence files of its copied libraries added to the .dist-info.

    `owners` maps each copied file's path to its system package, and `known` looks up this machine's
    packages. The plan's `unlicensed` then names the copies for which no licence was found.
    """
    if not contents.info_directory:
        return plan
    texts = {owner: licence_files(owner, known) for owner in sorted(set(owners.values()))}
    taken = {member.name: member.sha256 for member in contents.members.values()}
    files = {}
    for owner, found in texts.items():
        for file_name, source in found.items():
            name = f"{contents.info_directory}/licenses/bundled/{owner.name}/{file_name}"
            digest = hashlib.sha256(source.read_bytes()).hexdigest()
            # The wheel, or another version of the system package, may have a different text under
            # this name.
            if taken.get(name, digest) != digest:
                name = f"{name}-{digest[:8]}"
            if name not in taken:
                taken[name] = digest
                member = Member(name, f"{contents.site_packages}/{name}")
                # Without a `source`, the licence is not listed among the report's changes. Like the
                # SBOM, it is only metadata.
                files[name] = copy_of(str(source), member)._replace(source="")
    covered = {source for source, owner in owners.items() if texts[owner]}
    unlicensed = (posixpath.basename(path) for path in plan.copies.values() if path not in covered)
    return plan._replace(files=(*plan.files, *files.values()), unlicensed=tuple(unlicensed))
