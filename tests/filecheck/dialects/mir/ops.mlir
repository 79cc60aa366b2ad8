// RUN: %bare %s > %t
// RUN: cinn-opt %s | %bare | diff %t -
// RUN: cinn-opt %s --print-op-generic | cinn-opt | %bare | diff %t -
// RUN: cinn-opt %s -t cinn | cinn-opt | %bare | diff %t -
// RUN: xdsl-opt %s -t 'cinn-dot{stop-after=none}' | filecheck %s

// CHECK: subgraph cluster_0
// CHECK: conv2d\npadding=[1, 1]\ndirect host/f32/NHWC

builtin.module {
  mir.graph @every_op sizes(N, "a size") -> (y, "b:0", x) attributes {valid_places = #compute<names ("host/f32/NHWC")>} {
    %0 = mir.input x : !mir.tensor<f32[N, 16, 8, 8] at (host, f32, plain)>
    %1 = mir.weight "conv.w" : !mir.tensor<f32[32, 16, 3, 3] at (host, f32, NCHW8n)>
    %2 = mir.weight few : !mir.tensor<f32[2]> = [1.5, -0.0]
    %3 = mir.instruct conv2d(%0, %1) {padding = [1, 1]} -> (c: !mir.tensor<f32[N, 32, 8, 8] at (host, f32, NHWC)>) kernels [direct(host, f32, NHWC), direct(host, any, NCHWc)] group 0
    %4 = mir.instruct relu(%3) -> (y: !mir.tensor<f32[N, 32, 8, 8]>) group 0
    %5, %6 = mir.instruct split(%2) {sections = 2} -> (a: !mir.tensor<f32[1]>, b: !mir.tensor<f32[1]>)
    %7 = mir.instruct full() {shape = [(2 * "a size")], value = true, dtype = "bool"} -> (mask: !mir.tensor<bool[2 * "a size"]>)
    mir.return %4, %6, %0
  }
}
