"""The rules of the architecture. A module imports only from its own layer and those below."""

import ast
import inspect
import pickle
from dataclasses import fields, is_dataclass
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest
from everyone import every_form
from released import interface
from sklearn.utils import get_tags

import sklpg
from sklpg import _format, _storage
from sklpg._base import PolicySearch
from sklpg._training import Parameter, State

ROOT = Path(sklpg.__file__).parent
LAYERS = [
    "__init__",
    "base export model_selection plotting testing",
    "_auto _robustness",
    "wrappers",
    "_perturbations",
    "_algorithms",
    "_base",
    "_off_policy",
    "_models",
    "_pathwise",
    "critics _guides _controller _evaluation",
    "_running _predictor",
    "_training",
    "features _judge",
    "_logs",
    "_experience",
    "simulators _policies",
    "_kernels _maths _spaces",
    "_declared _format _parameters _saving _storage _utils",
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer.split()}
TREES = {path: ast.parse(path.read_text()) for path in ROOT.rglob("*.py")}


def imports(path):
    package = ".".join(path.parent.relative_to(ROOT.parent).parts)
    for node in ast.walk(TREES[path]):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = resolve_name("." * node.level + (node.module or ""), package)
            for name in [base] if node.module else [f"{base}.{x.name}" for x in node.names]:
                if name != "sklpg._kernels.loop":  # which is C, and may not have been built
                    yield Path(import_module(name).__file__)


def test_imports_point_down_and_form_no_circle():
    def depth(path):
        return DEPTH[path.relative_to(ROOT).parts[0].removesuffix(".py")]

    graph = {path: set(imports(path)) for path in TREES}
    assert not [(a, b) for a in graph for b in graph[a] if depth(b) < depth(a)]
    assert len(list(TopologicalSorter(graph).static_order())) == len(TREES)


def test_no_module_reads_the_private_attributes_of_another():
    for path, tree in TREES.items():
        uses = [x for x in ast.walk(tree) if isinstance(x, ast.Attribute)]
        own = {x.attr for x in uses if ast.unparse(x.value) == "self"}
        own |= {x.name for x in ast.walk(tree) if isinstance(x, ast.FunctionDef)}
        own |= {x.id for x in ast.walk(tree) if isinstance(x, ast.Name)}
        own |= {"_getframe", "_max_episode_steps"}  # Python and Gymnasium have no public way
        own |= {"_make", "_replace"}  # a named tuple's, which are public
        private = [x for x in uses if x.attr.startswith("_") and not x.attr.endswith("__")]
        foreign = [x for x in private if x.attr not in own and ast.unparse(x.value) != "super()"]
        assert not foreign, path


def test_public_classes_show_their_source():
    for path in interface():
        module, _, name = path.rpartition(".")
        if module.islower() and name[0].isupper():
            assert f"class {name}" in inspect.getsource(getattr(import_module(module), name))


def test_every_parameter_is_read_by_some_form_and_all_state_is_saved():
    shared, read = {field.name for field in fields(PolicySearch)}, {}
    saved = _format.attributes(_format.PRIVATE_CLASSES["learner_state"]).values()
    for estimator in every_form():
        names = read.setdefault(type(estimator), shared | {"form", "solver", "objective"})
        names |= {parameter.name for parameter in estimator._learner.declared(Parameter)}
        assert {state.name for state in estimator._learner.declared(State)} <= set(saved)
    unread = {
        (cls.__name__, x.name) for cls in read for x in fields(cls) if x.name not in read[cls]
    }
    assert unread == {("ImportanceSampledPG", "optimizer")}


def test_the_format_lists_every_field():
    for cls, (tag, _) in _storage._describers.items():
        if is_dataclass(cls):
            names = _format.attributes(_format.PRIVATE_CLASSES[tag]).values()
            assert {field.name for field in fields(cls)} == set(names)


@pytest.mark.parametrize(
    "thing",
    [
        sklpg.NPG(target_return=0).fit("CartPole-v1"),
        sklpg.critics.RidgeCritic(total_steps=100).fit("CartPole-v1", lambda obs: 0),
        sklpg.features.RBFFeatures(2).fit("CartPole-v1"),
        sklpg.rollout(lambda obs: 0, "CartPole-v1"),
    ],
    ids=lambda thing: type(thing).__name__,
)
def test_a_pickle_holds_no_private_name(thing):
    assert not [name for name in thing.__getstate__()["public"] if name.startswith("_")]
    assert b"sklpg._" not in pickle.dumps(thing) and b"._base" not in pickle.dumps(thing)


def test_tags_say_what_an_estimator_serves():
    tags = {repr(estimator): get_tags(estimator).task_tags for estimator in every_form()}
    assert {name.partition("(")[0] for name in tags if tags[name].logs} == {
        "DPG",
        "ImportanceSampledPG",
        "OffPAC",
    }
    assert tags["SARSA()"].actions == "Discrete" and tags["GuidedPolicySearch()"].needs_simulator
    assert (tags["PoWER()"].actions, tags["PoWER(form='step')"].actions) == ("any", "Box")
