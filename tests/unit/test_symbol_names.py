"""What a symbol's name tells of its interface."""

import pytest

from wheelfix.model.symbol_names import is_cxx, namespace_of


@pytest.mark.parametrize(
    ("name", "namespace"),
    [
        ("_ZN2at6answerEi", "at"),
        ("__ZN2at6answerEi", "at"),  # on macOS
        ("_ZNK3c1010TensorImpl3dimEv", "c10"),
        ("_ZNKR3c106IValue8toTensorEv", "c10"),
        ("_ZTVN5arrow5ArrayE", "arrow"),
        ("_ZTIN5arrow5ArrayE", "arrow"),
        ("_ZThn8_N5arrow2io4FileD1Ev", "arrow"),
        ("_ZTv0_n24_N5arrow2io4FileD1Ev", "arrow"),
        ("_ZGVZN3c103getEvE1x", "c10"),
        ("_Z6answeri", "answer"),
    ],
)
def test_a_cxx_symbol_belongs_to_its_outermost_namespace(name, namespace):
    assert is_cxx(name)
    assert namespace_of(name) == namespace


@pytest.mark.parametrize(
    "name",
    ["_ZNSt6vectorIiSaIiEE5clearEv", "_ZSt9terminatev", "_Znwm", "_ZdlPvm", "_ZTIi", "__cxa_throw",
     "_ZTVN10__cxxabiv117__class_type_infoE", "_ZN9__gnu_cxx3absEi", "_Z", "enrol", ""],
)  # fmt: skip
def test_the_cxx_runtimes_symbols_belong_to_no_project(name):
    assert not is_cxx(name)
    assert namespace_of(name) == ""


def test_a_c_symbol_belongs_to_its_prefix():
    assert not is_cxx("aoti_torch_get_dim")
    assert namespace_of("aoti_torch_get_dim") == "aoti_"


def test_a_name_that_msvc_decorated_is_cxx():
    assert is_cxx("?answer@at@@YAHH@Z")
