"""Libraries from compilers with runtimes and layouts of their own. foo() is bar() + 1."""

import os

from tests.support.cache import CACHE
from tests.support.cli import sh, tool

_GO = """package main
// int bar(void);
import "C"
//export foo
func foo() C.int { return C.bar() + 1 }
func main() {}
"""
_RUST = """
extern "C" { fn bar() -> i32; }
thread_local!(static ONE: String = String::from("1"));
#[no_mangle]
pub extern "C" fn foo() -> i32 { ONE.with(|one| one.parse::<i32>().unwrap()) + unsafe { bar() } }
"""


def go_library(path, bar):
    (source := path.with_name("main.go")).write_text(_GO)
    variables = {"CGO_LDFLAGS": str(bar), "GOCACHE": str(CACHE / "go")}
    build = [tool("go"), "build", "-buildvcs=false", "-buildmode=c-shared"]
    sh(*build, f"-ldflags=-extldflags=-Wl,-soname,{path.name}", "-o", path, source,
       env=os.environ | variables)  # fmt: skip
    return path


def rust_library(path, bar):
    links = [f"-Clink-arg={word}" for word in (bar, f"-Wl,-soname,{path.name},--strip-debug")]
    sh(
        tool("rustc"),
        "--crate-type=cdylib",
        "--crate-name=foo",
        *links,
        "-o",
        path,
        "-",
        input=_RUST,
    )
    return path
