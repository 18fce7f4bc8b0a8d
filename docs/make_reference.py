"""Prints docs/reference.md, from the signatures and docstrings in the source.

It reads the source rather than the objects, so it needs none of the frameworks.
"""

import ast
import re
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "fastbatch"
JOBS = {
    "Data sets": "DataSet IndexedDataSet",
    "Rows and plans": "Ragged Plan PlanStats",
    "Planners": "permutation LazyPermutation argsort group cluster bucket bucket_boundaries pack "
    "balance",
    "Padding": "pad unpad flatten Flat PaddedFlat",
    "Sliding windows": "window_starts Windows",
    "Pre-training": "Blocks Mixture",
    "The classic API": "grouper batched index Data",
    "Samplers": "BatchSampler BufferedSampler batch_stream Loader blend",
    "Streaming": "stream_from_map MapDataset CachedDataset DatasetOptions dataset_opts "
    "Sequential Shuffle",
    "Corpora": "prepare Corpus CorpusWriter",
    "Threads": "set_num_threads get_num_threads",
    "Integrations": "torch.data_loader transformers.Collator transformers.BatchSamplerMixin "
    "transformers.check_packing keras.py_dataset keras.tf_dataset",
}
INTRODUCTION = """# Reference

Made from the docstrings by `make reference`. Every name is importable from `fastbatch`, except
the integrations, which are in `fastbatch.integrations`. Everywhere:

- `lengths` is a 1-D sequence or array of non-negative integers; floats and `bool` are refused.
- `rows` is a `Ragged`, or anything that `Ragged.from_rows` takes. A negative row number counts
  from the end.
- `seed=None` means no shuffling. `seed` and `epoch` are integers from 0 to 2**64 - 1.
- Index results are int64 arrays, and inputs are never changed.
- A wrong type is a `TypeError`, a wrong value a `ValueError`, and a row number out of range an
  `IndexError`.
"""
DOCUMENTED_IN_SUBCLASSES = {"ClassicDataSet", "Sampler"}
# The part of the sampler protocol that only `Loader` and the adapters use.
FOR_ADAPTERS = "assign_ranks check_ranks begin fix_length is_endless iterate known_length steps"
INTERNAL = {f"BatchSampler.{name}" for name in FOR_ADAPTERS.split()}
Definition = ast.FunctionDef | ast.ClassDef


def find(name: str, module: str = "") -> Definition:
    """The definition of `name`, with what it inherits, following the imports from `module` on."""
    path = PACKAGE / module.replace(".", "/")
    tree = ast.parse(
        (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
    )
    defined = [node for node in tree.body if isinstance(node, Definition) and node.name == name]
    if defined:
        for base in getattr(defined[-1], "bases", ()):
            if (parent := ast.unparse(base).partition("[")[0]) in DOCUMENTED_IN_SUBCLASSES:
                defined[-1].body[1:1] = find(parent, module).body[1:]
        return defined[-1]
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    source = next(node for node in imports if name in [alias.name for alias in node.names])
    return find(name, source.module.removeprefix("fastbatch."))


def parameters(function: ast.FunctionDef) -> str:
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    # `DEFAULT_LEAD` is a 0 that the code can tell from one that the user gave.
    text = ast.unparse(function.args).replace("DEFAULT_LEAD", "0")
    return re.sub(r"^(self|cls)\b(, )?", "", text)


def as_markdown(docstring: str) -> str:
    paragraphs = []
    for paragraph in docstring.split("\n\n"):
        if paragraph.startswith(">>>"):
            # The doctests run these where they stand, among their module's names.
            paragraph = f"```text\n{paragraph}\n```"
        elif re.match(r"(Args|Attributes|Raises):\n", paragraph):
            paragraph = re.sub(r"^ {4}([\w*][\w*, ]*):", r"- `\1`:", paragraph, flags=re.MULTILINE)
            paragraph = re.sub(r"^ +", "  ", paragraph.partition("\n")[2], flags=re.MULTILINE)
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def describe(name: str, node: Definition, depth: int) -> list[str]:
    members = {
        member.name: member
        for member in (node.body if isinstance(node, ast.ClassDef) else ())
        if isinstance(member, ast.FunctionDef)
        and (ast.get_docstring(member) or member.name in ("__init__", "__new__"))
    }
    call = (
        node
        if isinstance(node, ast.FunctionDef)
        else members.get("__init__", members.get("__new__"))
    )
    is_property = any("property" in ast.unparse(mark) for mark in node.decorator_list)
    parts = [f"{'#' * depth} {name}"]
    if call is not None and not is_property:
        parts.append(f"`{name}({parameters(call)})`")
    parts.append(as_markdown(ast.get_docstring(node)))
    for member in members.values():
        if not member.name.startswith("_") and f"{name}.{member.name}" not in INTERNAL:
            parts += describe(f"{name}.{member.name}", member, depth + 1)
    return parts


def main() -> None:
    print(INTRODUCTION)
    for job, names in JOBS.items():
        links = (f"[{name}](#{name.lower().replace('.', '')})" for name in names.split())
        print(f"- **{job}**: {', '.join(links)}")
    for job, names in JOBS.items():
        print(f"\n## {job}")
        for name in names.split():
            framework, _, bare = name.rpartition(".")
            definition = find(bare, framework and f"integrations.{framework}")
            print("", "\n\n".join(describe(name, definition, 3)), sep="\n")


if __name__ == "__main__":
    main()
