"""The script at the end of a reduced model, which shows the defect with only torch and executorch."""

import runpy
from pathlib import Path

import jinja2

from edge_cts.backends.base import ExportSetting
from edge_cts.conformance.harness.adapters import BackendSpec
from edge_cts.conformance.harness.attempts import Attempt
from edge_cts.conformance.models.sketches.sketch import Sketch
from edge_cts.reference.precision import Precision
from edge_cts.reference.programs.queries import is_quantize_or_dequantize

_LOOSE = 0.05  # where no error was measured, as after a crash: a tolerance that a mended backend will meet
_FOLDERS = jinja2.PackageLoader(__package__), jinja2.PackageLoader("edge_cts.backends", ".")
_TEMPLATES = jinja2.Environment(loader=jinja2.ChoiceLoader(_FOLDERS), trim_blocks=True)


def needs_adapter(spec: BackendSpec) -> bool:
    """Whether the script must import edge_cts. It need not if the adapter has a <name>_script.txt beside it."""
    has_script = f"{spec.name}_script.txt" in _TEMPLATES.list_templates()
    return not has_script or spec.after_pass not in (None, "constant_prop_pass")


def script(sketch: Sketch, attempt: Attempt, spec: BackendSpec, options: dict[str, str], precision: Precision) -> str:
    outcome = attempt.outcome
    error = outcome.metrics.get("max_error", 0) if outcome.blame != "quantizer" else 0
    dynamic = any(source.dynamic for source in sketch.inputs)
    template = _TEMPLATES.get_template("standalone.txt" if needs_adapter(spec) else f"{spec.name}_script.txt")
    return template.render(
        backend=not needs_adapter(spec),
        spec=repr(spec),
        options=options,
        precision=precision.name,
        quantized=precision.quantized,
        folds_first=spec.after_pass is not None,
        dynamic=dynamic,
        shapes=", dynamic_shapes=dynamic_shapes()" if dynamic else "",
        later_inputs=sketch.calls > 1,
        stateful=sketch.stateful,
        arrives_quantized=any(is_quantize_or_dequantize(x.target.removeprefix("torch.ops.")) for x in sketch.steps),
        settings=list(sketch.settings),
        initializes=sketch.stateful and ExportSetting.INITIALIZED_BUFFERS in sketch.settings,
        buffers_outside=sketch.stateful and ExportSetting.BUFFERS_OUTSIDE in sketch.settings,
        fuses=ExportSetting.QUANT_FUSION in sketch.settings,
        verifies=ExportSetting.NO_VERIFIER not in sketch.settings,
        has_parameters=any(source.role == "parameter" for source in sketch.sources),
        outputs=len(sketch.outputs),
        updated_inputs=attempt.lowered.parts[0].expectation.updated_inputs if attempt.lowered else [],
        against_float=outcome.blame == "quantizer",
        symptom=outcome.failure.kind if outcome.failure else "",
        # Half the error that was seen is far from both it and a healthy backend's.
        atol=f"{error / 2:.2g}" if error else _LOOSE,
        rtol=0 if error else _LOOSE,
    )


def run_script(path: Path) -> None:
    """In a child process, as `python FILE` would."""
    runpy.run_path(str(path), run_name="__main__")
