# Small and thin products on the FP64 tensor cores. The planner turns a thin one so that its short side is n.
version: 1
operations:
  - &spread
    name: spread_${type}_${layout}_${m}x${n}
    for_each:
      types: [{type: f32, k: 32}]
      # With K contiguous, one box holds a whole stage. Otherwise a box is square.
      layouts: &layouts
        - {layout: rr, a: row, b: row, a_box: $m, b_box: $k}
        - &rc {layout: rc, a: row, b: column, a_box: $m, b_box: $n}
        - {layout: cr, a: column, b: row, a_box: $k, b_box: $k}
        - &cc {layout: cc, a: column, b: column, a_box: $k, b_box: $n}
      shapes:
        - &t32x32 {m: 32, n: 32, stages: 3, registers: 168, resident: null}
        - {m: 64, n: 32, stages: 2, registers: 255, resident: null}
    opcode: tensor_op
    layout: {a: $a, b: $b, d: any}
    precision: {a: $type, b: $type, accumulator: f64, d: $type}
    kernel: {python: ../kernels/spread.py, entry: spread, warps: 8, registers: $registers, constants: {STAGES: $stages}}
    architectures: [sm_90a]
    schedule: split-k
    tile: [$m, $n, $k]
    ragged: true
    alignment: {a: 16, b: 16, c: 1, d: 1}
    limits: {m: 1000000000, n: 1000000000, k: 1000000000}
    tensor_maps:
      a: {box: [$a_box, $k], swizzle: 128, shrinks: true}
      b: {box: [$b_box, $k], swizzle: 128, shrinks: true}
    launch: {grid: [tiles], dependent: true, resident: $resident}
    arguments: [a.map, b.map, a.batches, b.batches, a.conjugate, b.conjugate, k, k.shift, d.view, epilogue, edge.absent]
    activations: [relu, gelu, gelu_tanh, silu, sigmoid]
    cost: spread_${type}_${m}x${n}

  - <<: *spread
    for_each:
      types: [{type: f32, k: 32}]
      layouts: [*rc, *cc]
      # A block that keeps under half of a multiprocessor lets the next kernel start beside it.
      shapes:
        - &t32x16 {m: 32, n: 16, stages: 2, registers: 128, resident: 2}
        - {<<: *t32x16, n: 8}
        - {m: 32, n: 48, stages: 2, registers: 255, resident: null}

  - <<: *spread
    for_each:
      types: [{type: f64, k: 16}]
      layouts: *layouts
      shapes: [*t32x16, *t32x32]

  - <<: *spread
    for_each:
      types:
        - {type: c128, k: 8, line: 16, part: 8}
        - {type: c64, k: 16, line: 32, part: 4}
      layouts: *layouts
      shapes: [*t32x16]
    precision: {a: $type, b: $type, accumulator: c128, d: $type}
    activations: []
    tensor_maps:
      a: {box: [$a_box, $line], swizzle: 128, shrinks: true, element_bytes: $part}
      b: {box: [$b_box, $line], swizzle: 128, shrinks: true, element_bytes: $part}
