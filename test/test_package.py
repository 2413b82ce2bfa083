"""The package as a whole: its wheel, its import layers, its naming rule, and the consistency of its docs."""

import ast
import os
import re
import shutil
import site
import sys
from dataclasses import fields

import av
import pytest
import yaml

from evhdr_ros.node.launch_config import ARGUMENTS
from evhdr_ros.node.settings import NodeSettings
from evhdr_training.recipe import Recipe
from formats import write_event_utils
from support import ROOT, create_moving_square, run_command

LAYERS = [
    "jit",
    "config",
    "events",
    "codecs",
    "messages",
    "network",
    "backends",
    "pipeline",
    "realtime",
    "recordings",
    "node",
    "cli",
]
SOURCE_DIRECTORIES = "evhdr_ros", "training/evhdr_training", "benchmarks"
MAX_ONE_WORD_FRACTION = 0.1
RUN_CLI_WITHOUT_ROS = """
import sys
sys.path[:0] = sys.argv[1].split(":")
sys.modules.update(rclpy=None, evhdr_training=None)
import evhdr_ros.cli
assert evhdr_ros.__file__.startswith(sys.path[0])
del sys.argv[1]
evhdr_ros.cli.main()
"""


def walk_syntax_nodes(directory):
    """Yield (path, AST node) for all Python files under `directory`."""
    for path in sorted((ROOT / directory).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            yield path, node


def get_imported_modules(node):
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def read_table_rows(page_name):
    """Return the remaining cells of each table row that starts with a name in backticks, by that name."""
    rows = re.findall(r"^\| `([\w.]+)` \|(.*)\|$", (ROOT / "docs" / page_name).read_text(), re.M)
    return {name: [cell.strip() for cell in cells.split(" | ")] for name, cells in rows}


def list_heading_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    headings = re.findall(r"^#+ (.*)", text, re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_installed_wheel_writes_video_without_ros(tmp_path):
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "demo", "runs")
    source_directory = shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    site_directory = tmp_path / "site"
    run_command(sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, source_directory)
    run_command(
        sys.executable, "-m", "pip", "install", "--no-deps", "--target", site_directory, *tmp_path.glob("*.whl")
    )
    assert (site_directory / "bin/evhdr").is_file()

    recording_path = write_event_utils(tmp_path / "events.h5", create_moving_square(), (64, 48))
    import_path = ":".join([str(site_directory), *site.getsitepackages()])
    environment = {name: os.environ[name] for name in ("HOME", "XDG_CACHE_HOME")}
    command = sys.executable, "-S", "-c", RUN_CLI_WITHOUT_ROS, import_path
    run_command(*command, "reconstruct", recording_path, "-o", "video.mp4", cwd=tmp_path, env=environment)
    with av.open(tmp_path / "video.mp4") as video:
        assert len(list(video.decode())) == 15
    result = run_command(*command, "play", recording_path, cwd=tmp_path, env=environment, check=False)
    assert "this needs ROS 2" in result.stderr


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_only_earlier_layers(layer):
    forbidden_packages = [f"evhdr_ros.{later_layer}" for later_layer in LAYERS[LAYERS.index(layer) + 1 :]]
    forbidden_packages.append("evhdr_training")
    if layer != "node":
        forbidden_packages.append("rclpy")
    for path, node in walk_syntax_nodes(f"evhdr_ros/{layer}"):
        for module in get_imported_modules(node):
            assert not module.startswith(tuple(forbidden_packages)), f"{path} imports {module}"


def test_at_most_a_tenth_of_functions_have_one_word_names():
    """Methods, properties and nested functions count; dunder methods do not."""
    names = [
        node.name
        for directory in SOURCE_DIRECTORIES
        for _, node in walk_syntax_nodes(directory)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and not re.fullmatch(r"__\w+__", node.name)
    ]
    one_word_names = [name for name in names if "_" not in name.strip("_")]
    assert len(one_word_names) / len(names) <= MAX_ONE_WORD_FRACTION, " ".join(sorted(set(one_word_names)))


def test_parameter_file_and_docs_list_every_setting():
    text = (ROOT / "config/evhdr.yaml").read_text()
    specs = NodeSettings.get_specs()
    rows = read_table_rows("settings.md")
    assert yaml.safe_load(text)["/**"]["ros__parameters"] == {name: spec.default for name, spec in specs.items()}
    assert list(rows) == list(specs)
    for name, spec in specs.items():
        assert spec.help in text
        assert (yaml.safe_load(rows[name][0].strip("`")), rows[name][-1]) == (spec.default, spec.help)
    assert read_table_rows("node.md").keys() >= ARGUMENTS.keys()


def test_docs_list_every_recipe_key():
    expected = {f"{section.name}.{key.name}": key.default for section in fields(Recipe) for key in fields(section.type)}
    rows = read_table_rows("recipes.md")
    assert {name: yaml.safe_load(cells[0].strip("`")) for name, cells in rows.items() if "." in name} == expected


def test_python_api_examples_run(tmp_path, backend):
    write_event_utils(tmp_path / "recording.h5", create_moving_square(), (64, 48))
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    assert run_command(sys.executable, "-c", "\n".join(examples), cwd=tmp_path).stdout.count("(48, 64)") == 15


def test_relative_links_resolve():
    broken_links = []
    for page in (ROOT / "README.md", ROOT / "CONTRIBUTING.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
            relative_path, _, anchor = target.partition("#")
            path = page.parent / relative_path if relative_path else page
            if not path.exists() or (anchor and anchor not in list_heading_anchors(path)):
                broken_links.append(f"{page.name}: {target}")
    assert not broken_links
