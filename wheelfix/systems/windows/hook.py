"""The parts of the import hook that are for Windows. They run on any Python 3, with no builtin."""

AFTER_SETTINGS = """\
        if os.name == "nt":
            import ctypes

            # Each C runtime that is loaded has its own copy of the environment.
            kernel, pointer = ctypes.WinDLL("kernel32"), ctypes.c_void_p
            this_process, modules, size = pointer(-1), (pointer * 8192)(), ctypes.c_uint32()
            room = ctypes.sizeof(modules)
            kernel.K32EnumProcessModules(this_process, modules, room, ctypes.byref(size))
            kernel.GetProcAddress.restype = pointer
            for module in modules[: size.value // ctypes.sizeof(pointer)]:
                address = kernel.GetProcAddress(pointer(module), b"_wputenv")
                if address:
                    put = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_wchar_p)(address)
                    for name in changed:
                        put(name + "=" + os.getenv(name, ""))
"""
WITH_FOLDERS = """\
    import sys

    if os.name != "nt":
        return
    folders = [os.path.normpath(os.path.join(here, path)) for path in folders]
    libraries = [os.path.normpath(os.path.join(here, path)) for path in libraries]
    # Some conda builds of 3.8 and 3.9 ignore an added folder, and no older Python can add one.
    is_conda = os.path.isdir(os.path.join(sys.base_prefix, "conda-meta"))
    can_add = sys.version_info >= ((3, 10) if is_conda else (3, 8))
    for folder in [folder for folder in folders if os.path.isdir(folder)]:
        if can_add:
            os.add_dll_directory(folder)
        else:
            names = [name for name in os.listdir(folder) if name.lower().endswith(".dll")]
            names.sort()
            libraries += [os.path.join(folder, name) for name in names]
    # A delay-load, or LoadLibrary with a bare name, finds only what is loaded already.
    if libraries:
        import ctypes

        load = ctypes.WinDLL("kernel32").LoadLibraryExW
        load.argtypes = ctypes.c_wchar_p, ctypes.c_void_p, ctypes.c_uint32
        # The flags are for its own folder and the added ones.
        if [path for path in libraries if not load(path, None, 0x1100)]:
            # What it needs may yet be loaded, or it may never be used. A later search has PATH.
            os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", ""), *folders])
"""

# The program stays in its folder, where its DLLs are, and the installer's launcher gets its name.
LAUNCHED_SUFFIX = ".real.exe"
LAUNCHER = f"""

def main():
    import ctypes
    import re
    import signal
    import subprocess
    import sys

    program = re.sub("(?i)[.]exe$", "", sys.argv[0]) + "{LAUNCHED_SUFFIX}"
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches the program itself
    status = subprocess.call(sys.argv, executable=program, close_fds=False)
    sys.exit(ctypes.c_int32(status).value)
"""
