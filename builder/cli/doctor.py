import typer

from builder.cli.output import Json, Verbose, command, print_json
from builder.errors import SurroundingsError

_MARKS = {"passed": "✓", "warning": "!", "failed": "✗"}


def doctor(context: typer.Context, as_json: Json = False, verbose: Verbose = False) -> None:
    """Test each route that a build can take, the cache, the solvers and each source. Exits 3 if one fails.

    \b
    Example:
      IMAGEBUILD_PIP_MIRROR=https://pkgs.example.com/simple imagebuild doctor
    """
    from builder import pipeline

    with command(context, as_json, verbose) as project:
        diagnoses = pipeline.doctor(project)
    if as_json:
        print_json(checks=diagnoses)
    else:
        width = max(len(each.id) for each in diagnoses)
        for each in diagnoses:
            print(f"{_MARKS[each.status]} {each.id:{width}}  {each.detail}")
            if each.remedy:
                print(f"  remedy: {each.remedy}")
    if any(each.status == "failed" for each in diagnoses):
        raise typer.Exit(SurroundingsError.exit_code)
