"""Holds the ctypes bindings to their headers, by having the C++ compiler check each declaration."""

import ctypes
import re
import subprocess
from pathlib import Path

import pytest

from shardc._api.group import _WIRE_FORMATS
from shardc._core.dtypes import ELEMENT_TYPES
from shardc._core.placement import COMBINERS
from shardc._core.toolchain import find_built
from shardc._runtime import capi, shardgen
from shardc._runtime.group import _KINDS

INCLUDE = Path(__file__).parents[3] / "include"
PREFIXES = {capi.__name__: "shardrt", shardgen.__name__: "shardgen"}
STRUCTS = [
    x
    for x in (*vars(capi).values(), *vars(shardgen).values())
    if ctypes.Structure in getattr(x, "__bases__", ())
]

# `fits<C, Python>` says whether ctypes passes a value of type Python as C expects it.
PRELUDE = """
#include "shardc/Format/ElementTypes.h"
#include "shardrt/shardgen.h"
#include <cstddef>
#include <type_traits>
using namespace std;
using shardc::format::kElementTypes;

template <typename C, typename Python> constexpr bool isAlike = is_same_v<C, Python>;
template <typename C> requires is_enum_v<C> constexpr bool isAlike<C, int> = sizeof(C) == 4;
template <typename C, typename Python> constexpr bool fits = isAlike<remove_cv_t<C>, Python>;
template <typename C, typename Python> constexpr bool isAlike<C *, Python *> = [] {
  if constexpr (is_void_v<Python>) return true;
  else if constexpr (is_void_v<C>) return is_same_v<Python, char>;
  else return fits<C, Python>;
}();
template <typename R, typename... As, typename S, typename... Bs>
constexpr bool isAlike<R(As...), S(Bs...)> = fits<R, S> && (fits<As, Bs> && ...);
"""

SCALARS = {
    None: "void",
    ctypes.c_bool: "bool",
    ctypes.c_char_p: "char *",
    ctypes.c_void_p: "void *",
    ctypes.c_double: "double",
    ctypes.c_float: "float",
    ctypes.c_int32: "int32_t",
    ctypes.c_int64: "int64_t",
    ctypes.c_uint8: "uint8_t",
    ctypes.c_uint32: "uint32_t",
    ctypes.c_uint64: "uint64_t",
}


def spell(kind):
    if kind is capi._FALLIBLE:
        return "shardrt_error *"
    if kind in SCALARS:
        return SCALARS[kind]
    if issubclass(kind, ctypes.Structure):
        return PREFIXES[kind.__module__] + re.sub("[A-Z]", r"_\g<0>", kind.__name__).lower()
    if issubclass(kind, ctypes._Pointer):
        return f"add_pointer_t<{spell(kind._type_)}>"
    return f"add_pointer_t<{spell_function(kind._restype_, *kind._argtypes_)}>"


def spell_function(result, *parameters):
    return f"{spell(result)}({', '.join(map(spell, parameters))})"


def struct_claims(struct):
    name = spell(struct)
    yield f"sizeof({name}) == {ctypes.sizeof(struct)}"
    for field, kind in struct._fields_:
        yield f"offsetof({name}, {field}) == {getattr(struct, field).offset}"
        yield f"fits<decltype({name}::{field}), {spell(kind)}>"


def function_claim(name, prototype, prefix="shardrt"):
    return f"fits<decltype({prefix}_{name}), {spell_function(*prototype)}>"


def enum_claims():
    constants = {name: x for name, x in vars(capi).items() if name.isupper() and type(x) is int}
    for code, cls in capi._ERROR_CLASSES.items():
        constants["ERROR" + re.sub("[A-Z]", r"_\g<0>", cls.__name__)] = code
    for names in (COMBINERS, _KINDS, [f"WIRE_{name or 'exact'}" for name in _WIRE_FORMATS]):
        constants |= {name: code for code, name in enumerate(names)}
    return [f"SHARDRT_{name.upper()} == {code}" for name, code in constants.items()]


def dtype_claims():
    yield f"size(kElementTypes) == {len(ELEMENT_TYPES)}"
    for code, (dtype, (_, size, name, mlir_name, _)) in enumerate(ELEMENT_TYPES.items()):
        assert size == dtype.itemsize
        row = f"kElementTypes[{code}]"
        yield f'{row}.name == "{name}" && {row}.mlirName == "{mlir_name}"'
        yield f'{row}.torchName == "{str(dtype).removeprefix("torch.")}"'
        yield f"{row}.bits == {8 * dtype.itemsize}"


def check(claims):
    """Returns the compiler's complaints."""
    cache = find_built("CMakeCache.txt").read_text()
    [compiler] = re.findall(r"^CMAKE_CXX_COMPILER:\w+=(.*)", cache, re.MULTILINE)
    source = PRELUDE + "".join(f"static_assert({claim});\n" for claim in claims)
    command = [compiler, "-std=c++20", "-fsyntax-only", f"-I{INCLUDE}", "-xc++", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    return done.stderr if done.returncode else ""


def test_the_binding_is_the_header():
    claims = [claim for struct in STRUCTS for claim in struct_claims(struct)]
    claims += [function_claim(*each) for each in capi._PROTOTYPES.items()]
    claims += [function_claim(*each, "shardgen") for each in shardgen._PROTOTYPES.items()]
    reasons = [*enumerate(shardgen.FINISH_REASONS)][1:]
    claims += [f"SHARDGEN_FINISH_{name.upper()} == {code}" for code, name in reasons]
    assert capi.Call in STRUCTS
    complaints = check([*claims, *enum_claims(), *dtype_claims()])
    assert not complaints, complaints


@pytest.mark.parametrize(
    "prototype",
    [
        (ctypes.c_int, ctypes.c_void_p),
        (ctypes.c_size_t, ctypes.c_size_t),
        (ctypes.c_size_t, ctypes.c_void_p, ctypes.c_int),
    ],
    ids=["result", "parameter", "count"],
)
def test_a_wrong_prototype_is_noticed(prototype):
    assert "error" in check([function_claim("collectives_count", prototype)])
