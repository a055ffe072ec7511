"""`distmargin export`."""

from distmargin._storage import replacing
from distmargin.cli.console import listed, say, warn
from distmargin.export import to_onnx
from distmargin.files import output
from distmargin.files.signature import load_model


def export(model_path: str, path: str) -> None:
    model, signature = load_model(model_path)
    output.check_writable(path, "--onnx", {output.identity(model_path)})
    converted = to_onnx(model)
    with replacing(path) as stream:
        stream.write(converted.SerializeToString())
    say(f"Wrote {path}")
    say(f"  inputs: {listed([each.name for each in converted.graph.input])}")
    say(f"  outputs: {listed([each.name for each in converted.graph.output])}")
    schema = signature.schema
    if times := [signature.name_of(feature) for feature in schema.times]:
        warn(f"The graph takes times as days, and dates since 1970-01-01 UTC: {listed(times)}.")
    if schema.missing:
        warn(f"The graph does not know that {listed(schema.missing)} marks a missing value.")
