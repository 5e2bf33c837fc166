"""A contract for `lint-imports`, which pyproject.toml names."""

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output
from importlinter.application.contract_utils import AlertLevel, remove_ignored_imports


class AcyclicPackages(Contract):
    """No circle of imports passes through an `__init__.py`.

    `acyclic_siblings` finds every other circle, but not one between a package and its own files.
    """

    ignore_imports = fields.SetField(subfield=fields.ImportExpressionField(), required=False)

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        remove_ignored_imports(graph, self.ignore_imports, AlertLevel.ERROR)
        circles = [
            (package, *chain)
            for package in sorted(filter(graph.find_children, graph.modules))
            for imported in sorted(graph.find_modules_directly_imported_by(package) - {package})
            if (chain := graph.find_shortest_chain(imported, package))
        ]
        return ContractCheck(kept=not circles, metadata={"circles": circles})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for circle in check.metadata["circles"]:
            output.print_error(" -> ".join(circle))
