"""pynwb's reader, writer and validator, with each set of schemas loaded once.

pynwb parses the schemas in a file whenever it opens one, which takes longer than all the rest for a small session.
The files of a cohort hold the same ones.
"""

import hashlib
from typing import Any

import h5py
import pynwb
from hdmf.build import BuildManager

_MAX_KEPT = 8
_known: dict[tuple[object, ...], "_Schemas"] = {}


class _Schemas:
    def __init__(self, file: h5py.File) -> None:
        self.type_map = pynwb.get_type_map()
        self.validators: list[Any] | None = None
        if ".specloc" in file.attrs:
            pynwb.NWBHDF5IO.load_namespaces(self.type_map, file=file)


def _schemas(file: h5py.File) -> _Schemas:
    digest = hashlib.sha256()
    if ".specloc" in file.attrs:
        file[file.attrs[".specloc"]].visititems(
            lambda name, node: digest.update(
                repr((name, isinstance(node, h5py.Dataset) and node[()])).encode()
            )
        )
    if (key := (digest.digest(), *pynwb.available_namespaces())) not in _known:
        if len(_known) >= _MAX_KEPT:
            _known.clear()
        _known[key] = _Schemas(file)
    return _known[key]


def nwb_io(file: h5py.File, mode: str) -> pynwb.NWBHDF5IO:
    """pynwb closes the handle that it is given, so it gets one of its own."""
    return pynwb.NWBHDF5IO(
        file=h5py.File(file.id.reopen()), mode=mode, manager=BuildManager(_schemas(file).type_map)
    )


def schema_errors(file: h5py.File, io: pynwb.NWBHDF5IO) -> list[Any]:
    """What `pynwb.validate` finds against the file's own schemas. Call it before `io.read`, which updates old types."""
    from hdmf.validate import ValidatorMap
    from pynwb.validation import get_cached_namespaces_to_validate

    if (own := _schemas(file)).validators is None:
        names, manager, _ = get_cached_namespaces_to_validate(io=io)
        catalog = (manager or io.manager).namespace_catalog
        own.validators = [
            ValidatorMap(catalog.get_namespace(name)) for name in names or [pynwb.CORE_NAMESPACE]
        ]
    return [error for validator in own.validators for error in validator.validate(io.read_builder())]
