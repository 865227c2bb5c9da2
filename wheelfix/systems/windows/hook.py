"""The part of the import hook that leads Windows to a wheel's DLLs. It runs on any Python 3."""

WITH_FOLDERS = """\
    import sys

    if os.name != "nt":
        return
    folders = [os.path.normpath(os.path.join(here, path)) for path in folders]
    libraries = [os.path.normpath(os.path.join(here, path)) for path in libraries]
    # Some conda builds of 3.8 and 3.9 ignore an added folder, and no older Python can add one.
    is_conda = os.path.isdir(os.path.join(sys.base_prefix, "conda-meta"))
    can_add = sys.version_info >= ((3, 10) if is_conda else (3, 8))
    for folder in filter(os.path.isdir, folders):
        if can_add:
            os.add_dll_directory(folder)
        else:
            names = [name for name in os.listdir(folder) if name.lower().endswith(".dll")]
            libraries += [os.path.join(folder, name) for name in sorted(names)]
    # A delay-load, or LoadLibrary with a bare name, finds only what is loaded already.
    if libraries:
        import ctypes

        load = ctypes.WinDLL("kernel32").LoadLibraryExW
        load.argtypes = ctypes.c_wchar_p, ctypes.c_void_p, ctypes.c_uint32
        # The flags are for its own folder and the added ones.
        if not all([load(path, None, 0x1100) for path in libraries]):
            # What it needs may yet be loaded, or it may never be used. A later search has PATH.
            os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", ""), *folders])
"""
