"""Find a study by its built-in name, its file or its module."""

import os
import sys
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pipeline.errors import HalsimError, unknown, users_traceback

if TYPE_CHECKING:
    from pipeline.study import Study

_USERS_PIPELINE = "users_pipeline"
_users_folders: list[Path] = []


def installed_studies() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="halsim.studies")}


def absolute_spec(spec: str) -> str:
    """`spec` in a form that names the same study from any working folder."""
    source, name = _split(spec)
    if spec in installed_studies() or not source.endswith(".py"):
        return spec
    return os.path.abspath(source) + (f":{name}" if name else "")


def load_study(spec: str, folder: Path | None = None) -> "Study":
    """The study that `spec` names: `built-in`, `file.py`, `file.py:name` or `module:name`.

    A module is looked for in `folder`, by default the working one, and then among those installed.
    """
    installed = installed_studies()
    source, name = _split(spec)
    try:
        if spec in installed:
            module, name = import_module(installed[spec].module), installed[spec].attr
        elif source.endswith(".py"):
            path = Path(source).expanduser().absolute()
            if not path.is_file():
                raise HalsimError(f"There is no file {source}.")
            _import_from(path.parent)
            module = _import_file(path)
        elif name:
            _import_from(folder or Path.cwd())
            own = source == "pipeline" and (folder or Path.cwd()) / "pipeline.py"
            module = _import_file(own) if own else import_module(source)
        else:
            raise HalsimError(
                f"{unknown('study', spec, installed)} Or give FILE.py or MODULE:NAME."
            )
    except HalsimError:
        raise
    except Exception as error:
        raise HalsimError(f"Cannot load {spec}:\n{users_traceback(error)}") from None
    return _study_in(module, name, source)


def from_users_pipeline(name: str) -> Any:
    """`from pipeline import name`, for a name in a `pipeline.py` that lies beside the study."""
    ours = name.startswith("__") or (Path(__file__).parent / name).with_suffix(".py").exists()
    if not ours and not (Path(__file__).parent / name).is_dir():
        for folder in _users_folders:
            if (path := folder / "pipeline.py").is_file():
                return getattr(_import_file(path), name)
    raise AttributeError(f"module 'pipeline' has no attribute {name!r}")


def note_users_folders(folders: list[str]) -> None:
    """Tell a worker's process where the user's own `pipeline.py` may lie."""
    _users_folders.extend(map(Path, folders))


def _split(spec: str) -> tuple[str, str]:
    source, colon, name = spec.rpartition(":")
    return (source, name) if colon and name.isidentifier() else (spec, "")


def _import_from(folder: Path) -> None:
    """Let a study import its neighbours, also from folders named like halsim's own packages."""
    for package in ("experiments", "hal", "pipeline"):
        own = folder / package
        # An installed package hides a folder of the same name that has no __init__.py.
        hidden = package in sys.modules or not (own / "__init__.py").exists()
        if hidden and any(own.glob("*.py")):
            search_path = import_module(package).__path__
            if str(own) not in search_path:
                search_path.insert(len(search_path) if package == "pipeline" else 0, str(own))
    sys.path.insert(0, str(folder))
    _users_folders.insert(0, folder)


def _import_file(path: Path) -> ModuleType:
    from pipeline.shipping import FreshLoader

    name = path.stem if path.stem.isidentifier() else "halsim_study"
    if name == "pipeline":
        name = _USERS_PIPELINE
    elif name in sys.modules or ((found := find_spec(name)) and found.origin != str(path)):
        name = name if getattr(sys.modules.get(name), "__file__", "") == str(path) else f"{name}_"
    if getattr(sys.modules.get(name), "__file__", None) != str(path):
        spec = spec_from_file_location(name, path, loader=FreshLoader(name, str(path)))
        assert spec and spec.loader
        sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _study_in(module: ModuleType, name: str, source: str) -> "Study":
    from pipeline.study import Study

    studies = {key: value for key, value in vars(module).items() if isinstance(value, Study)}
    if name:
        if name not in studies:
            raise unknown(f"study in {source}", name, studies)
        return studies[name]
    if not studies:
        raise HalsimError(f"{source} defines no Study. `halsim new FILE.py` writes one to edit.")
    if len(set(map(id, studies.values()))) > 1:
        choices = ", ".join(f"{source}:{key}" for key in studies)
        raise HalsimError(f"{source} defines several studies. Name one: {choices}.")
    return next(iter(studies.values()))
