"""The Windows parts of the import hook, as source text. They run on any Python 3.

They use no builtin, since the file that holds the hook may have rebound its name.
"""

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
WITH_PROVIDED = """\
    if os.name == "nt":
        paths = [os.path.abspath(each[0]) for each in found.values()]
        for folder in {os.path.dirname(path): 0 for path in paths if sys.version_info >= (3, 8)}:
            os.add_dll_directory(folder)
        # A delay-load finds only what is loaded already. So do some builds of older Pythons.
        first = [os.path.basename(each[0]) for each in provided if each[0] in libraries]
        for path in paths:
            if os.path.basename(path) in first or sys.version_info < (3, 10):
                import ctypes

                # The flags are for its own folder and the added ones.
                ctypes.WinDLL("kernel32").LoadLibraryExW(path, None, 0x1100)
    libraries = [path for path in libraries if path not in [each[0] for each in provided]]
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
    if not libraries:
        return
    import ctypes

    kernel = ctypes.WinDLL("kernel32")
    kernel.LoadLibraryExW.argtypes = ctypes.c_wchar_p, ctypes.c_void_p, ctypes.c_uint32
    # The flags are for its own folder and the added ones.
    if not [path for path in libraries if not kernel.LoadLibraryExW(path, None, 0x1100)]:
        return
    import _winapi

    # What one needs may come later, and a later search has only PATH. So the folders go on the
    # loader's PATH, and stay last there. os.environ does not show them, and a child gets none.
    def end_path_with(last):
        buffer = ctypes.create_unicode_buffer(32768)
        kernel.GetEnvironmentVariableW("PATH", buffer, 32768)
        users = os.environ.get("PATH", "").split(";")
        path = [each for each in buffer.value.split(";") if each in users or each not in folders]
        os.putenv("PATH", ";".join(path + [each for each in last if each not in users]))

    plain_environ, plain_create = os.environ.__class__, _winapi.CreateProcess

    class LoadersEnviron(plain_environ):
        def __setitem__(self, key, value):
            plain_environ.__setitem__(self, key, value)
            if key.upper() == "PATH":
                end_path_with(folders)

    def create_process(*arguments):
        end_path_with([])
        try:
            return plain_create(*arguments)
        finally:
            end_path_with(folders)

    end_path_with(folders)
    _winapi.CreateProcess = create_process
    if plain_environ.__name__ != "dict":
        os.environ.__class__ = LoadersEnviron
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
