"""`cinn-opt` (first version: the full one follows)."""
import re, sys
from xdsl.xdsl_opt_main import xDSLOptMain
from cinn_dialects.errors import CinnError, quoting
from cinn_dialects.passes.pipelines import PIPELINES, ALL_PASSES, run_passes

class Opt(xDSLOptMain):
    def register_all_targets(self):
        super().register_all_targets()
        self.available_targets.update(dict.fromkeys(["cinn", "loops", "c", "numpy"]))
    def register_all_arguments(self, p):
        super().register_all_arguments(p)
        p.add_argument("--no-verify-schedule", action="store_true")
    def run(self):
        from cinn_dialects.parser.cinn import parse_cinn
        from cinn_dialects.parser.mlir import parse_mlir
        from cinn_dialects.dialects import loops
        f, ext = self.get_input_stream()
        text, line, t = f.read().decode(), 0, self.args.target
        for n, chunk in enumerate(text.split("// -----") if self.args.split_input_file else [text]):
            name, padded = self.get_input_name(), "\n" * line + chunk
            line += chunk.count("\n")
            if n: print("// -----")
            try:
                m = parse_cinn(padded, name) if (self.args.frontend or ext) == "cinn" else parse_mlir(padded, name, self.ctx)
                self.apply_passes(m)
                if t == "mlir": print(self.output_resulting_program(m), end=""); continue
                if t == "cinn":
                    from cinn_dialects.parser.printer import print_cinn
                    print(print_cinn(m), end=""); continue
                run_passes(m, PIPELINES.get(t) or ["cinn-check-bounds", ALL_PASSES["cinn-apply-schedule"]()(verify=not self.args.no_verify_schedule)])
                from cinn_dialects.backends.c.printer import print_c
                from cinn_dialects.backends.numpy.printer import print_numpy
                from cinn_dialects.backends.listing import print_function
                for op in m.ops:
                    if isinstance(op, loops.FuncOp): print({"c": print_c, "numpy": print_numpy, "loops": print_function}[t](op), end="")
            except CinnError as e:
                print(e, file=sys.stderr)
                if not self.args.verify_diagnostics: return 1
        return 0

def main():
    return Opt().run()
